import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { STORE_FORMAT } from "../../../service/ledger/records.js";
import { tempFolder } from "../../support/cli.js";
import { operator, startService } from "../../support/service.js";
import { type History, historyOf } from "./history.js";
import { nameBytes, readContent, readJournal } from "./reader.js";

/** The kinds of fact that each format added. */
const FACTS = [
  "check hold operation pruned repacked resolution sandbox tombstone version void workspace",
  "carried mergeBase process signingKey tag tenant untagged usage",
];

describe.each(Array.from({ length: STORE_FORMAT }, (_, index) => index + 1))("format %i", (format) => {
  const FIXTURE = fileURLToPath(new URL(`../../fixtures/format-${format}`, import.meta.url));
  const STORE = join(FIXTURE, "store");
  const expected: Record<string, History> = JSON.parse(readFileSync(join(FIXTURE, "expected.json"), "utf8"));

  test.each(["as it is", "by rebuild"])("opens whole %s, and work goes on", async (how) => {
    const home = tempFolder();
    cpSync(FIXTURE, home, { recursive: true });
    if (how === "by rebuild") rmSync(join(home, "ledger.db"));
    const { service, run, files } = await startService({ env: { HANDOFF_HOME: home } });
    const { maintenance, operations, holds } = service;
    if (how === "by rebuild") expect((await maintenance.rebuild()).problems).toEqual([]);
    expect(await maintenance.scrub({ sample: 1 })).toMatchObject({
      damagedPacks: [],
      damagedRecords: [],
      affected: [],
    });
    expect((await maintenance.gc({ dryRun: false, graceSeconds: 0 })).problems).toEqual([]);
    for (const [tenant, history] of Object.entries(expected)) {
      expect(await historyOf(service, tenant)).toMatchObject(history);
    }

    const built = (await operations.list(operator, {})).items.find(({ review }) => review);
    expect(built && (await run("site", built.request, "build-1")).id).toBe(built?.id);
    const [hold] = (await holds.list(operator, {})).items;
    await holds.merge(operator, hold?.operation as string, {
      hold: hold?.digest as string,
      choices: { README: "operation" },
    });
    expect((await files("site")).README).toBe("undecided\n");
    // The fork removed all that it started with, and the site has changed one of those files since.
    const merging = await run("site", { kind: "merge", from: { workspace: "fork" } });
    expect(merging.hold?.conflicts).toMatchObject([{ path: "README" }]);
    await service.close();
  });

  test.each(Object.keys(expected))("can be read from its description alone: tenant %s", (tenant) => {
    const journal = readJournal(STORE);
    const readTree = readContent(STORE, tenant);
    const listingOf = (tree: Parameters<typeof readTree>[0]) => {
      const lines = [...readTree(tree)].map(([path, { entry }]) => {
        const rest = entry.type === "link" ? entry.target : Number(entry.mode).toString(8);
        return [path, `${entry.type} ${entry.mtime} ${rest}${entry.type === "file" ? ` ${entry.digest}` : ""}`];
      });
      return Object.fromEntries(lines);
    };
    const { workspaces, operations } = expected[tenant] as History;

    const own = [...journal.workspaces.values()].filter((workspace) => workspace.tenant === tenant);
    expect(own.map(({ name }) => name).sort()).toEqual(workspaces.map(({ workspace }) => workspace.name));
    for (const { workspace, versions } of workspaces) {
      const read = [...(journal.workspaces.get(workspace.id)?.versions ?? [])].reverse();
      expect(read.map(([number, tree]) => [number, `sha256:${tree.digest}`, listingOf(tree)])).toEqual(
        versions.map(({ version, files }) => [version.version, version.treeDigest, files]),
      );
    }
    for (const { operation, pruned, result, logs, holds } of operations) {
      const { id, state, request, execution, handoff, salvage, review } = operation;
      const read = journal.operations.get(id);
      expect(read).toMatchObject({ state, request, execution, handoff, salvage, review, pruned: Number(pruned) });
      expect(read?.resultTree && !pruned ? listingOf(read.resultTree) : null).toEqual(result);
      expect(read?.logTree ? readTree(read.logTree).get("stdout")?.bytes?.toString() : "").toBe(logs.stdout);
      for (const { digest, resolution } of holds) expect(journal.openHolds.has(digest.slice(7))).toBe(!resolution);
    }
  });

  test("has every kind of fact, odd names and a file of several chunks", () => {
    const { factTypes, workspaces } = readJournal(STORE);
    expect([...factTypes].sort()).toEqual(FACTS.slice(0, format).join(" ").match(/\S+/g)?.sort());
    const fork = [...workspaces.values()].find(({ name }) => name === "fork")?.versions.get(1);
    const tree = fork ? [...readContent(STORE, "default")(fork)] : [];
    const texts = Object.fromEntries(
      tree.map(([path, { bytes }]) => [nameBytes(path).toString("latin1"), bytes?.toString()]),
    );
    expect(texts).toMatchObject({
      "caf\xe9": "latin",
      "\xef\xbf\xbd": "mark",
      "\xf0\x9f\x98\x80": "face",
      'two\nlines "quoted" \\ %': "lines",
      nothing: "",
    });
    const large = ["one\n", "two\n", "three\n"].map((line) => "".padEnd(3_500_000, line)).join("");
    expect(texts["large.txt"] === large).toBe(true);
  });
});
