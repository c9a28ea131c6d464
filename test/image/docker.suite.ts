// The commands of "Containers" in docs/deployment.md, on a real Docker.
import { chmodSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { ContainerEngine, NODE_IMAGE } from "../../infra/container-engine.js";
import { condaProgram } from "../../infra/programs.js";
import { CONTAINER_OPTIONS } from "../../sandbox-adapters/base/bubblewrap-advice.js";
import { tempFolder } from "../support/cli.js";
import { HANDOFF, SERVERS } from "./images.js";
import { clientFor, untilReady, userOf } from "./user.js";

const COMPOSE_FILE = fileURLToPath(new URL("../../infra/compose.yaml", import.meta.url));

let engine: ContainerEngine;
let docker: ReturnType<typeof clientFor>;
let port: number;

beforeAll(async () => {
  engine = await ContainerEngine.start("docker");
  docker = clientFor(engine);
  await docker("load", "--input", HANDOFF.archive);
  port = await engine.publish(8080);
});
afterAll(() => engine?.close());

const inside = (...words: string[]) => docker("exec", "handoff", "handoff", ...words);

async function serve(...options: string[]): Promise<void> {
  onTestFinished(async () => void (await docker("rm", "--force", "handoff")));
  const usual = ["--detach", "--name=handoff", "--hostname=handoff", "--publish=127.0.0.1:8080:8080"];
  await docker("run", ...usual, ...options, HANDOFF.name);
}

test("with nothing to confine an action, it refuses to serve and names the options that let it", async () => {
  const stderr = expect.stringContaining(CONTAINER_OPTIONS);
  await expect(docker("run", "--rm", HANDOFF.name)).rejects.toMatchObject({ code: 1, stderr });
});

test("with those options it serves, passes doctor and takes turns, also in a new container on its volume", async () => {
  const options = [...CONTAINER_OPTIONS.slice(1, -1).split(" "), "--volume=own:/var/lib/handoff"];
  await serve(...options);
  const { cli, expectHealthy, turn } = await userOf(port, inside);
  await expectHealthy();
  expect(await turn("one")).toEqual(["bubblewrap", "pushed\none\n"]);
  expect((await fetch(`http://127.0.0.1:${port}/console`)).status).toBe(200);

  await docker("stop", "--time=30", "handoff");
  expect(await docker("wait", "handoff")).toBe("0");
  await docker("rm", "handoff");
  await serve(...options);
  await untilReady(port);
  expect(await turn("two")).toEqual(["bubblewrap", "pushed\none\ntwo\n"]);
  expect((await cli.json(["sandboxes", "list", "--all"])).items).toHaveLength(1);
});

test("under Docker's default restrictions it runs sandboxes beside itself, through the engine's socket", async () => {
  await engine.addImage();
  const box = { adapter: "docker", socket: "/run/engine.sock", image: NODE_IMAGE };
  const config = join(tempFolder({ "handoff.json": JSON.stringify({ environments: { box } }) }), "handoff.json");
  chmodSync(config, 0o644);
  await serve(
    ...[`--volume=${config}:/etc/handoff.json:ro`, "--env=HANDOFF_CONFIG=/etc/handoff.json"],
    ...[`--volume=${engine.socket}:${box.socket}`, `--group-add=${statSync(engine.socket).gid}`],
  );
  const { cli, expectHealthy, turn } = await userOf(port, inside);
  await expectHealthy();
  expect(await turn("one")).toEqual(["docker", "pushed\none\n"]);
  await cli.run(["drain", "box"]);
  expect(await docker("ps", "--all", "--format={{.Names}}")).toBe("handoff");
});

test("it has the SDKs that are optional elsewhere, and none of the build's tools", async () => {
  const script =
    'await import("e2b"); await import("@kubernetes/client-node"); console.log(fs.readdirSync("node_modules").join())';
  const node = ["run", "--rm", "--workdir=/app", "--entrypoint=node", HANDOFF.name, "--input-type=module", "-e"];
  const names = (await docker(...node, script)).split(",");
  expect(["pg", "deepagents", "esbuild", "typescript", "vitest"].filter((name) => names.includes(name))).toEqual([
    "pg",
  ]);
});

test("the compose file serves, passes doctor and takes turns, and keeps them over `down` and `up`", async () => {
  const passwords = { POSTGRES_PASSWORD: "ledger123", VALKEY_PASSWORD: "queue123", S3_PASSWORD: "store1234" };
  const run = clientFor(engine, await condaProgram("docker-compose"), passwords);
  const compose = (...words: string[]) => run("--file", COMPOSE_FILE, "--env-file=/dev/null", ...words);
  await docker("load", "--input", SERVERS.archive);
  for (const image of (await compose("config", "--images")).split("\n")) {
    await docker("tag", image.startsWith("handoff") ? HANDOFF.name : SERVERS.name, image);
  }
  const up = () => compose("up", "--detach", "--no-build", "--pull=never");
  onTestFinished(async () => void (await compose("down", "--volumes")));
  await up();

  const { expectHealthy, turn } = await userOf(port, (...words) =>
    compose("exec", "-T", "worker", "handoff", ...words),
  );
  await expectHealthy();
  expect(await turn("one")).toEqual(["bubblewrap", "pushed\none\n"]);
  await expect.poll(() => compose("ps", "--format={{.Health}}")).toBe(Array(5).fill("healthy").join("\n"));
  await compose("down");
  await up();
  await untilReady(port);
  expect(await turn("two")).toEqual(["bubblewrap", "pushed\none\ntwo\n"]);
});
