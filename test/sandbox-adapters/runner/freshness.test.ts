import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { startRig } from "../../service/operations/rig.js";
import { scratchFolder } from "./fixtures.js";

test("exec and checkpoint agree on what is fresh", async () => {
  const cases = {
    "gains-link": ["ln -s a link", false],
    "link-repointed": ["ln -sfn elsewhere old-link", false],
    "gains-folder": ["mkdir sub", false],
    "loses-link": ["rm old-link", false],
    "gains-file": ["echo new > b", true],
    "link-becomes-file": ["rm old-link; echo new > old-link", true],
  };
  const paths = Object.keys(cases);
  const before = paths.map((path) => `mkdir ${path}; echo old > ${path}/a; ln -s a ${path}/old-link`).join("\n");
  const change = paths.map((path) => `(cd ${path}; ${cases[path][0]})`).join("\n");
  const outputs = paths.map((path) => ({ path }));
  const world = await startRig();
  await world.sh("ran", before);
  const ran = await world.sh("ran", change, { outputs });

  const root = scratchFolder();
  await world.service.sandboxes.attach(world.operator, { workspace: "own", task: "main", root, mode: "adopt" });
  execFileSync("sh", ["-c", before], { cwd: root });
  await world.run("own", { kind: "checkpoint" });
  execFileSync("sh", ["-c", change], { cwd: root });
  const checkpoint = await world.run("own", { kind: "checkpoint", outputs });

  for (const { error, execution } of [ran, checkpoint]) {
    expect(execution.outputs).toMatchObject(paths.map((path) => ({ path, fresh: cases[path][1] })));
    expect(error.code).toBe("output_not_fresh");
  }
});

test("a receipt pairs outputs by path, in whatever order a seal lists them", async () => {
  const world = await startRig();
  const reversed = async ({ deliver }) => {
    const reply = await deliver();
    reply.header.status?.seal?.outputs.reverse();
    return reply;
  };
  for (const call of ["call:launch", "call:watch"]) world.intercept(call, reversed, Infinity);
  const outputs = [{ path: "needed" }, { path: "extra", optional: true }];
  const { error, execution } = await world.sh("w", "echo x > extra", { outputs });
  expect(error.code).toBe("output_missing");
  expect(execution.outputs).toMatchObject([
    { path: "needed", digest: null },
    { path: "extra", size: 2 },
  ]);
  expect((await world.sh("w", "echo x > needed", { outputs })).state).toBe("completed");
});
