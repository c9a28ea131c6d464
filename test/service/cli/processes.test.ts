import { describe, expect, onTestFinished, test } from "vitest";
import { MIB } from "../../../exporters/format/limits.js";
import { installCli } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { noise } from "../http/api.js";
import { SITE, startSites, visitorOf } from "../previews/fixture.js";

const W = ["-w", "w"];

async function served() {
  const sites = await startSites();
  return { ...sites, cli: installCli({ env: { HANDOFF_URL: sites.url, HANDOFF_API_KEY: sites.admin.key } }) };
}

test("with no service, a server outlives each command, and `preview` serves it until Ctrl-C", async () => {
  const cli = installCli();
  await cli.run(["write", "site.cjs", ...W], { stdin: SITE });
  onTestFinished(async () => void (await cli.run(["workspaces", "delete", "w"])));
  await cli.run(["start", "web", ...W, "--", "node", "site.cjs", "0"]);
  const following = cli.start(["logs", "--process", "web", ...W, "--follow"]);
  const port = Number(await following.printed("stdout", /\d+/));

  const preview = cli.start(["preview", "web", ...W]);
  const url = await preview.printed("stdout", /^http.*(?=\n)/);
  expect((await visitorOf(url).send()).json.port).toBe(port);
  preview.child.kill("SIGINT");
  expect((await preview.ended).status).toBe(0);

  expect((await cli.run(["ps"])).stdout).toMatch(/^pr_\w+ +web +running +w +main .* node site.cjs 0$/m);
  expect((await cli.run(["stop", "web", ...W])).stdout).toMatch(
    /^web \(pr_\w+\) is stopped.*stored up to version 1\.$/m,
  );
  expect(await following.ended).toMatchObject({ status: 0, stdout: `listening on ${port}\n` });
});

describe.runIf(hasPrograms("python3", "script"))("with a terminal", () => {
  test("Python keeps its variables, and an input that is repeated with its key is typed once", async () => {
    const { cli } = await served();
    const input = (...words: string[]) => ["input", "py", ...W, "--wait", "60000", ...words];
    await cli.run(["start", "py", ...W, "--tty", "--env", "PYTHON_BASIC_REPL=1", "--", "python3", "-q"]);
    await cli.run(input(), { stdin: "x = 40\n" });
    for (const _ of [1, 2]) await cli.run(input("--idempotency-key", "k", "x += 2"));
    expect((await cli.run(input("x"))).stdout).toMatch(/^42\r$/m);
  });
});

test("input and stdin pass exact bytes, and each refusal has its code", async () => {
  const { cli, client } = await served();
  const bytes = noise(100_000);
  const piped = await cli.run(["run", ...W, "--stdin", "--", "cat"], { stdin: bytes });
  expect([piped.bytes.equals(bytes), piped.stderr.includes("not passed")]).toEqual([true, false]);

  const kept = await cli.run(["run", ...W, "--background", "keep", "--", "sh", "-c", "sleep 600 &"]);
  const [, name] = /It started the process (bg-\w+)/.exec(kept.stderr);
  expect((await client.processes.find("w", name)).state).toBe("running");

  const { id } = (await client.processes.start("w", "copy", ["cat"], { task: "t" })).process;
  const refusal = async (words: string[], status = 1, stdin?: Buffer) => {
    const answer = await cli.json([...W, ...words], { status, stdin });
    return answer.error?.code ?? answer.code;
  };
  expect(await refusal(["input", "copy", "--task", "t"], 1, Buffer.alloc(MIB + 1))).toBe("limit_exceeded");
  const answer = await cli.run(["input", "copy", ...W, "--task", "t", "--close", "--wait", "60000"], { stdin: bytes });
  expect(answer.bytes.equals(bytes)).toBe(true);
  expect((await cli.run(["logs", "--process", id])).bytes.equals(bytes)).toBe(true);
  const refusals = [refusal(["stop", "copy"]), refusal(["preview", "copy", "--task", "t"]), refusal(["logs"], 2)];
  expect(await Promise.all(refusals)).toEqual(["process_not_found", "process_ended", "usage"]);
});
