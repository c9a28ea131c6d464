// One workspace through every adapter, with the built CLI. E2B and Daytona are stand-ins behind their real SDKs.
import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { ContainerEngine } from "../../infra/container-engine.js";
import { startDaytona } from "../fakes/daytona/index.js";
import { startE2b } from "../fakes/e2b/index.js";
import { leftIn as leftInEngine } from "../sandbox-adapters/docker/fixture.js";
import { installCli, tempFolder } from "../support/cli.js";
import { seededBytes, snapshot } from "../support/trees.js";
import { cluster, leftIn, ownNamespace } from "./fixture.js";

/** Prints what a sandbox really has, with BusyBox's tools or GNU's. */
const FINGERPRINT = `export LC_ALL=C; cd input
{ find . -type f -exec sha256sum {} +; find . -type f -exec stat -c '%n %a %Y' {} +; find . -type d; readlink link; } |
  sort | sha256sum`;

async function started<Part extends { close(): Promise<unknown> }>(starting: Promise<Part>): Promise<Part> {
  const part = await starting;
  onTestFinished(async () => void (await part.close()));
  return part;
}

function writeInput(): string {
  const folder = tempFolder({
    "input/large.bin": seededBytes(1, 20_000_000),
    "input/every byte": Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)),
    "input/naïve 名前/crlf.txt": "one\r\ntwo\r\n",
    "input/empty": "",
    "input/empty folder/": "",
    "input/run.sh": "#!/bin/sh\n",
    ...Object.fromEntries(Array.from({ length: 200 }, (_, number) => [`input/src/${number}.js`, `// ${number}\n`])),
  });
  chmodSync(join(folder, "input/run.sh"), 0o750);
  chmodSync(join(folder, "input/empty"), 0o400);
  symlinkSync("naïve 名前/crlf.txt", join(folder, "input/link"));
  return folder;
}

test("a workspace is drained from local to Docker, Podman, Kubernetes, E2B and Daytona", {
  timeout: 900_000,
}, async () => {
  const docker = await started(ContainerEngine.start("docker"));
  const podman = await started(ContainerEngine.start("podman"));
  for (const engine of [docker, podman]) await engine.addImage();
  const [e2b, daytona] = [await started(startE2b()), await started(startDaytona())];
  const namespace = await ownNamespace();
  const environments = {
    local: { adapter: "local" },
    docker: { ...docker.environment, network: false },
    podman: { ...podman.environment, network: false },
    kubernetes: { ...cluster.environment, namespace },
    e2b: e2b.environment,
    daytona: daytona.environment,
  };
  const names = Object.keys(environments);
  const cli = await installCli({ config: { environments }, env: { ...e2b.env, ...daytona.env } }).serve();
  const source = writeInput();
  const fingerprint = execFileSync("sh", ["-c", FINGERPRINT], { cwd: source, encoding: "utf8" });
  await cli.run(["push", source, "-w", "w"]);

  for (const [index, name] of names.entries()) {
    const script = `echo ${name} >> log; cp input/large.bin ${name}.bin; echo ${name} >> ${name}.bin; ${FINGERPRINT}`;
    expect((await cli.run(["run", "-w", "w", "--", "sh", "-c", script])).stdout, name).toBe(fingerprint);
    expect((await cli.json(["sandboxes", "list"])).items).toMatchObject([{ environment: name }]);
    const next = names[index + 1];
    const report = await cli.json(["drain", name, ...(next ? ["--to", next] : [])]);
    expect(report).toMatchObject({ moved: [{ workspace: "w", operation: null }], busy: [], held: [] });
  }

  const pulled = tempFolder();
  await cli.run(["pull", pulled, "-w", "w"]);
  expect(snapshot(join(pulled, "input"), { times: false })).toEqual(snapshot(join(source, "input"), { times: false }));
  expect(readFileSync(join(pulled, "log"), "utf8")).toBe(`${names.join("\n")}\n`);
  for (const name of names) {
    const expected = Buffer.concat([readFileSync(join(source, "input/large.bin")), Buffer.from(`${name}\n`)]);
    expect(readFileSync(join(pulled, `${name}.bin`)).equals(expected), name).toBe(true);
  }
  expect([await leftInEngine(docker), await leftInEngine(podman)]).toEqual([[], []]);
  await expect.poll(() => leftIn(namespace)).toEqual([]);
  await expect.poll(() => [e2b.provider.sandboxes.size, daytona.provider.sandboxes.size]).toEqual([0, 0]);
});
