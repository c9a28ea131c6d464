import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { Scan } from "../../../exporters/directory/scan/scan.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { initSandbox } from "../../../sandbox-adapters/runner/lifecycle.js";
import { Records } from "../../../sandbox-adapters/runner/state/records.js";
import { encodeNodes, Trees } from "../../../sandbox-adapters/runner/state/trees.js";
import { writeFiles } from "../../support/trees.js";
import { sh } from "../driver.js";
import { scratchFolder } from "./fixtures.js";
import { rig } from "./rig.js";

/** Each turn edits one of many folders, keeps its scan, and proves that another process finds every node. */
function setUp(): { turn(): Promise<Scan>; fileOf(scan: Scan): string; restart(): Trees } {
  const folder = scratchFolder();
  const config = { workspace: join(folder, "work"), state: join(folder, "state"), volatile: join(folder, "volatile") };
  initSandbox(config);
  writeFiles(config.workspace, Object.fromEntries(Array.from({ length: 40 }, (_, at) => [`rest/${at}/file`, `${at}`])));
  const records = new Records(config);
  const trees = new Trees(config, records);
  let turns = 0;
  return {
    fileOf: ({ tree }) => records.pathOf(`${tree.node}.nodes`),
    restart: () => new Trees(config, records),
    async turn() {
      writeFiles(config.workspace, { "edited/file": `${++turns}` });
      const scan = await trees.scan({ exclude: [], include: [] });
      trees.keep("seal", scan);
      const found = new Trees(config, records).nodesOf(scan.tree.node);
      expect([...scan.nodes].filter(([digest, bytes]) => !found.get(digest)?.equals(bytes))).toEqual([]);
      return scan;
    },
  };
}

test("a turn adds only its own nodes to the file of the last, which does not grow without end", async () => {
  const { turn, fileOf } = setUp();
  const before = fs.statSync(fileOf(await turn()));
  const after = fs.statSync(fileOf(await turn()));
  expect(after.ino).toBe(before.ino);
  expect(after.size).toBeLessThan(1.1 * before.size);
  for (let turns = 0; turns < 30; turns++) {
    const scan = await turn();
    expect(fs.statSync(fileOf(scan)).size).toBeLessThanOrEqual(2 * encodeNodes(scan.nodes).length);
  }
});

test.each<[string, (file: string) => void]>([
  ["cut short", (file) => fs.truncateSync(file, 100)],
  ["removed", (file) => fs.rmSync(file)],
])("a file that was %s is not built on", async (_, damage) => {
  const { turn, fileOf } = setUp();
  damage(fileOf(await turn()));
  await turn();
});

test("a file of the right size that lacks a node is written again", async () => {
  const { turn, fileOf, restart } = setUp();
  const scan = await turn();
  const others = [...scan.nodes].map(
    ([digest, bytes]) => [digest === scan.tree.node ? "0".repeat(64) : digest, bytes] as const,
  );
  fs.writeFileSync(fileOf(scan), encodeNodes(new Map(others)));
  restart().keep("seal", scan);
  expect(restart().nodesOf(scan.tree.node).has(scan.tree.node)).toBe(true);
});

test("a resident runner that shares the scans of a large tree sees every turn's edit, and still leaves", async () => {
  const { config, driver, transport } = rig({ mode: "serve" });
  const names = Array.from({ length: 2500 }, (_, at) => `${at % 50}/${at}`);
  writeFiles(config.workspace, Object.fromEntries(names.map((name) => [name, ""])));
  for (const name of names.slice(0, 5)) {
    const { tree } = await driver.run(sh(`echo edited > ${name}`));
    expect(await driver.reader.lookup(tree, name)).toMatchObject({ digest: sha256("edited\n") });
  }
  const exited = once(transport.child, "exit");
  await transport.connection.close();
  expect(await exited).toEqual([0, null]);
});
