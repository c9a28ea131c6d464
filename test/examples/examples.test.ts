import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { startDaytona } from "../fakes/daytona/index.js";
import { installCli, launch, tempFolder } from "../support/cli.js";
import { hasPrograms } from "../support/servers.js";
import { snapshot } from "../support/trees.js";

async function example(program: string, args: string[], env: Record<string, string>): Promise<string> {
  const { status, stdout, stderr } = await launch(program, args, { env }).ended;
  expect(status, stdout + stderr).toBe(0);
  return stdout;
}

/** A running service, and the variables of an agent that uses it. */
async function serveForAgent(options?: Parameters<typeof installCli>[0]) {
  const cli = await installCli(options).serve();
  const { key } = await cli.json(["keys", "create", "--role", "agent"]);
  return { cli, env: { ...cli.env, HANDOFF_API_KEY: key } };
}

test("the demo runs the main job and leaves the folder and the user's home alone", async () => {
  const folder = tempFolder({ "a b": "1", "d/c": "2" });
  const before = snapshot(folder);
  const scratch = tempFolder();
  const env = { ...installCli().env, HANDOFF_HOME: scratch, TMPDIR: scratch };
  expect(await example(process.execPath, ["examples/demo.mjs", folder], env)).toContain("All 2 files match turn 1.\n");
  expect([snapshot(folder), snapshot(scratch)]).toEqual([before, {}]);
});

test("the agent finishes, and starting it again repeats nothing", async () => {
  const { cli, env } = await serveForAgent();
  for (let start = 0; start < 2; start++) {
    const printed = await example(process.execPath, ["examples/agent.mjs"], env);
    expect(printed).toMatch(/turn 2: exec failed.*turn 4: exec completed.*report.txt holds: sum is fixed/s);
  }
  expect((await cli.json(["operations"])).items).toHaveLength(6);
});

test("the tool on the platforms' page answers a repeated call without running it again", async () => {
  const { env } = await serveForAgent();
  const [, code] = /```js\n(.*?)```/s.exec(readFileSync("docs/for-platforms.md", "utf8"));
  const calls = `for (const id of ["a", "a", "b"]) {
    console.log(await runTool("w", "main", { id, command: "printf x >> log; cat log; exit 4" }));
  }`;
  expect(await example(process.execPath, ["--input-type=module", "-e", code + calls], env)).toBe(
    "x[failed, exit code 4]\nx[failed, exit code 4]\nxx[failed, exit code 4]\n",
  );
});

test("a tag in one workspace wakes a build in another, which a third party checks offline", async () => {
  const cli = await installCli({ config: { webhooks: { allowHosts: ["127.0.0.1"] } } }).serve();
  const folder = tempFolder();
  const printed = await example(process.execPath, ["examples/downstream.mjs", folder], cli.env);
  const words = printed.trim().split("\n").at(-1).split(" ").slice(1);
  const { stdout } = await installCli().run(words.map((word) => (word.includes(".") ? `${folder}/${word}` : word)));
  expect(stdout).toMatch(/is the output report.txt of op_.*greet.js.*Inputs +lib@1:dist\n/s);

  await cli.run(["import", "--from", "lib@stable:dist/greet.js", "-w", "copy"]);
  expect((await cli.run(["tag", "first", "-w", "copy"])).stdout).toBe("first names version 1 of copy.\n");
  expect((await cli.run(["cat", "greet.js", "-w", "copy", "--version", "first"])).stdout).toContain("built");
  expect((await cli.run(["tags", "-w", "lib"])).stdout).toMatch(/^stable +1 /m);
});

describe.runIf(hasPrograms("python3"))("Python", () => {
  test("uses the API with its standard library", async () => {
    const { env } = await serveForAgent();
    const printed = await example("python3", ["examples/plain_http.py"], { ...env, no_proxy: "127.0.0.1" });
    expect(printed).toBe("version 2: apple fig pear\n");
  });
});

describe.runIf(hasPrograms("bwrap"))("a caller's own Daytona sandbox", () => {
  test("is checkpointed, and restored into the next", async () => {
    const daytona = await startDaytona();
    onTestFinished(() => daytona.close());
    const attach = { default: { roots: ["/home/daytona"], labels: { team: "example" } } };
    const { cli, env } = await serveForAgent({
      config: { environments: { daytona: { ...daytona.environment, attach } } },
      env: { ...daytona.env, DAYTONA_API_URL: daytona.environment.apiUrl },
    });
    await example(process.execPath, ["examples/daytona-checkpoint.mjs", "w"], env);
    expect((await cli.run(["cat", "notes.txt", "-w", "w"])).stdout).toBe(
      "from the first sandbox\nfrom the second sandbox\n",
    );
  });
});
