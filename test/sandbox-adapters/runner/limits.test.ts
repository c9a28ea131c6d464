import { existsSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { lengthLimit } from "../../../exporters/directory/scan/over-limit.js";
import { MAX_TREE_BYTES } from "../../../exporters/format/limits.js";
import { startRig } from "../../service/operations/rig.js";
import { sh } from "../driver.js";
import { scratchFolder } from "./fixtures.js";
import { rig } from "./rig.js";

const DEEP = `${"d".repeat(199)}/`.repeat(18);
const [LONGEST, TOO_LONG] = [DEEP + "f".repeat(200), DEEP + "f".repeat(219)];
const NOTES = "echo work > notes.txt";

async function start() {
  const world = await startRig();
  const { service, operator } = world;
  const rowOf = (table, id) =>
    service.context.ledger.db.selectFrom(table).selectAll().where("id", "=", id).executeTakeFirstOrThrow();
  return {
    ...world,
    salvageOf: async ({ id }) => world.filesOf((await rowOf("operations", id)).resultTree),
    folderOf: async ({ execution }) => (await rowOf("sandboxes", execution.sandbox)).handle.path,
    replace: ({ execution }) => service.sandboxes.replace(operator, execution.sandbox, { seconds: 60 }),
  };
}

test.each([
  ["a long path", `mkdir -p ${DEEP}; echo x > ${TOO_LONG}`, TOO_LONG, "path_too_long"],
  ["a huge file", "truncate -s 101G x", "x", "file_too_large"],
  ["a file that leaves no room for the rest", "truncate -s 100G x", "x", "file_too_large"],
])("%s is named and kept, the rest is salvage, and the task goes on", async (_, script, path, type) => {
  const world = await start();
  const failed = await world.sh("w", `${NOTES}; ${script}`, { onFailure: "keep" });
  expect(failed).toMatchObject({ state: "failed", handoff: null, hold: null, error: { code: "limit_exceeded" } });
  expect(failed.error.message).toContain(path.slice(-50));
  expect(failed.execution.skipped).toEqual([{ path, type }]);
  expect(await world.salvageOf(failed)).toEqual({ "notes.txt": "work\n" });

  const entry = join(await world.folderOf(failed), path);
  const next = await world.sh("w", "echo more > next");
  expect([next.state, next.execution.sandboxFresh]).toEqual(["completed", true]);
  expect(await world.files("w")).toEqual({ next: "more\n" });
  const kept = await world.service.sandboxes.get(world.operator, failed.execution.sandbox);
  expect(kept.waiting).toMatchObject({ code: "limit_exceeded", message: failed.error.message });
  expect(statSync(entry).size).toBeGreaterThan(0);

  rmSync(entry);
  expect((await world.replace(failed)).state).toBe("released");
});

test("a path at the limit completes, and so does a huge file that is excluded", async () => {
  const world = await start();
  expect((await world.sh("w", `mkdir -p ${DEEP}; echo x > ${LONGEST}`)).state).toBe("completed");
  expect(await world.files("w")).toEqual({ [LONGEST]: "x\n" });
  const scope = { exclude: ["x"], include: [] };
  expect((await rig().driver.run(sh("truncate -s 101G x"), { scope })).skipped).toEqual([]);
});

test("a command that fails for another reason keeps its code, and the entry is still named", async () => {
  const world = await start();
  await world.sh("w", "echo small > x");
  const failed = await world.sh("w", `${NOTES}; truncate -s 101G x; exit 3`, { onFailure: "keep" });
  expect(failed.error).toMatchObject({ code: "exit_code", message: expect.stringContaining('"x" does not fit') });
  expect(await world.files("w")).toEqual({ x: "small\n" });
});

test("drift beside a huge file is stored, and the sandbox is not released", async () => {
  const world = await start();
  const first = await world.sh("w", "touch x");
  const folder = await world.folderOf(first);
  writeFileSync(join(folder, "by-hand"), "work");
  truncateSync(join(folder, "x"), MAX_TREE_BYTES + 1);
  expect((await world.sh("w", "true")).state).toBe("completed");
  const { items } = await world.service.operations.list(world.operator, { workspace: "w" });
  expect(await world.salvageOf(items.find(({ error }) => error?.code === "drift"))).toEqual({ "by-hand": "work" });
  expect(existsSync(join(folder, "x"))).toBe(true);
});

test("a checkpoint stores the rest as salvage, and completes once the entry is gone", async () => {
  const world = await start();
  const root = scratchFolder();
  await world.service.sandboxes.attach(world.operator, { workspace: "w", task: "main", root, mode: "adopt" });
  for (const name of ["notes.txt", "x"]) writeFileSync(join(root, name), "work");
  truncateSync(join(root, "x"), MAX_TREE_BYTES + 1);
  const failed = await world.run("w", { kind: "checkpoint" });
  expect(failed).toMatchObject({ state: "failed", handoff: null, error: { code: "limit_exceeded" } });
  expect(await world.salvageOf(failed)).toEqual({ "notes.txt": "work" });
  rmSync(join(root, "x"));
  expect((await world.run("w", { kind: "checkpoint" })).state).toBe("completed");
  expect(await world.files("w")).toEqual({ "notes.txt": "work" });
});

test("no number of pipes hides an entry that is over a limit", async () => {
  const { skipped } = await rig().driver.run(sh("mkfifo $(seq 120); truncate -s 101G x"));
  expect(skipped[0]).toEqual({ path: "x", type: "file_too_large" });
});

test("a name is measured in bytes", () => {
  expect([85, 86].map((count) => lengthLimit("語".repeat(count), "語".repeat(count)))).toEqual([
    undefined,
    "name_too_long",
  ]);
});
