import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { builtRelease } from "../../../infra/release.js";
import { installCli, launch, tempFolder, UNISOLATED } from "../../support/cli.js";
import { releasedDist } from "../../support/release.js";
import { hasPrograms } from "../../support/servers.js";

const dist = await releasedDist("the released client");

const sh = (script: string, more = {}) => ({ kind: "exec", command: ["sh", "-c", script], ...more });
const textIn = (folder: string, path: string) => readFileSync(join(folder, path), "utf8");

describe.runIf(dist)("against today's service", () => {
  test("the released client syncs, runs, reads, approves, merges and deletes", async () => {
    const { url, env } = await installCli({ config: UNISOLATED }).serve();
    const { HandoffClient } = await import(join(dist, "client.js"));
    const client = new HandoffClient({ url, apiKey: env.HANDOFF_API_KEY, home: tempFolder() });
    const head = { workspace: "site" };
    const long = randomBytes(9 << 20);
    const folder = tempFolder({ "in.txt": "hello\n", "data/long": long });
    await client.push(folder, "site");

    let printed = "";
    const build = sh("tr a-z A-Z < in.txt > out.txt; echo built", { outputs: [{ path: "out.txt" }] });
    const options = { idempotencyKey: "once", onLog: ({ text }) => (printed += text) };
    const built = await client.run("site", build, options);
    expect([built.state, built.handoff.version, printed]).toEqual(["completed", 2, "built\n"]);
    expect((await client.operations.submit("site", build, { idempotencyKey: "once" })).id).toBe(built.id);
    await client.sandboxes.replace(built.execution.sandbox);

    const failed = await client.run("site", sh("cp out.txt half; exit 3"));
    expect(failed).toMatchObject({ state: "failed", execution: { exitCode: 3, sandboxFresh: true } });
    expect(`${await client.files.read({ operation: failed.id }, "half")}`).toBe("HELLO\n");
    await expect(client.files.read(head, "half")).rejects.toMatchObject({ status: 404 });

    writeFileSync(join(folder, "in.txt"), "edited\n");
    await client.push(folder, "site");
    await client.pull(folder, head);
    expect([textIn(folder, "in.txt"), textIn(folder, "out.txt")]).toEqual(["edited\n", "HELLO\n"]);
    const copy = tempFolder();
    await client.pull(copy, head);
    expect(readFileSync(join(copy, "data/long")).equals(long)).toBe(true);

    const gate = tempFolder();
    const waits = `touch ${gate}/began; until [ -e ${gate}/open ]; do sleep 0.02; done; echo slow > in.txt`;
    const slow = await client.operations.submit("site", sh(waits, { task: "slow" }));
    await expect.poll(() => textIn(gate, "began"), { timeout: 60_000 }).toBe("");
    await client.run("site", sh("echo quick > in.txt"));
    writeFileSync(join(gate, "open"), "");
    const { hold } = await client.operations.wait(slow.id);
    await client.holds.merge(slow.id, { hold: hold.digest, choices: { "in.txt": "operation" } });
    expect((await client.operations.wait(slow.id, { until: "ended" })).state).toBe("completed");
    expect(`${await client.files.read(head, "in.txt")}`).toBe("slow\n");

    await client.workspaces.set("site", { approval: { required: ["write"] } });
    const asked = await client.run("site", { kind: "write", path: "note", content: "approved" });
    const { key } = await client.keys.create({ role: "operator", name: "second" });
    await new HandoffClient({ url, apiKey: key }).operations.approve(asked.id, { digest: asked.operationDigest });
    await client.operations.wait(asked.id, { until: "ended" });
    expect(`${await client.files.read(head, "note")}`).toBe("approved");

    await client.workspaces.fork("site", { name: "fork" });
    expect(await client.workspaces.delete("site")).toMatchObject({ survivingForks: ["fork"] });
    expect((await client.events.page({})).items.map(({ type }) => type)).toContain("workspace.deleted");
  });

  test("the released CLI does the main job, and can show what the service answers", async () => {
    const { env } = await installCli({ config: UNISOLATED }).serve();
    const own = { ...env, HANDOFF_HOME: tempFolder() };
    const handoff = async (...args: string[]) => {
      const outcome = await launch(process.execPath, [join(dist, "handoff.js"), ...args], { env: own }).ended;
      expect(outcome.status, `${args.join(" ")}\n${outcome.stdout}${outcome.stderr}`).toBe(0);
      expect(outcome.stdout + outcome.stderr).not.toMatch(/undefined|NaN|\[object/);
      return outcome.stdout;
    };
    const folder = tempFolder({ "in.txt": "hello\n" });
    await handoff("push", folder, "-w", "site");
    const script = "tr a-z A-Z < in.txt | tee out.txt";
    const { id } = JSON.parse(
      await handoff("--json", "run", "-w", "site", "--output=out.txt", "--", "sh", "-c", script),
    );
    expect(await handoff("logs", id)).toBe("HELLO\n");
    expect(await handoff("show", id)).toContain("completed");
    expect(await handoff("diff", "--operation", id)).toContain("+HELLO");
    await handoff("drain", "local");
    expect(await handoff("run", "-w", "site", "--", "cat", "out.txt")).toBe("HELLO\n");

    const tar = join(tempFolder(), "more.tar.gz");
    execFileSync("tar", ["-czf", tar, "-C", tempFolder({ more: "imported" }), "more"]);
    await handoff("import", tar, "-w", "site");
    await handoff("pull", folder, "-w", "site");
    expect([textIn(folder, "out.txt"), textIn(folder, "more")]).toEqual(["HELLO\n", "imported"]);
    expect(await handoff("ls", "-w", "site")).toContain("out.txt");
    expect(await handoff("doctor")).toContain("ledger");
    expect(await handoff("gc")).toContain("0 pruned");
  });

  test("a home that the release made carries on, and the release then refuses its ledger and its store", async () => {
    const cli = installCli({ config: UNISOLATED });
    const released = (...args: string[]) =>
      launch(process.execPath, [join(dist, "handoff.js"), ...args], { env: cli.env }).ended;
    expect((await released("run", "-w", "site", "--", "sh", "-c", "echo old > note")).status).toBe(0);
    await cli.run(["run", "-w", "site", "--", "sh", "-c", "echo new >> note"]);

    expect((await released("gc", "--grace", "0")).stderr).toContain("format_too_new");
    for (const end of ["", "-wal", "-shm"]) rmSync(join(cli.env.HANDOFF_HOME, `ledger.db${end}`), { force: true });
    expect((await released("rebuild")).stderr).toContain("format_too_new");
    await cli.run(["rebuild"]);
    expect((await cli.run(["run", "-w", "site", "--", "cat", "note"])).stdout).toBe("old\nnew\n");
  });
});

test.runIf(hasPrograms("git", "tar"))("a shallow clone gets the release from its origin, or does without", async () => {
  const sources = ["package.json", "service/a", "exporters/a", "sandbox-adapters/a"].map((path) => [path, "{}"]);
  const build = `import fs from "node:fs"; fs.cpSync("service", "dist", { recursive: true });`;
  const origin = tempFolder({ ...Object.fromEntries(sources), "scripts/build.mjs": build });
  const identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"];
  const git = (cwd: string, ...args: string[]) =>
    `${execFileSync("git", [...identity, ...args], { cwd, stdio: "pipe" })}`.trim();
  git(origin, "init");
  git(origin, "add", ".");
  for (const name of ["released", "later"]) git(origin, "commit", "--allow-empty", "-m", name);
  const released = git(origin, "rev-parse", "HEAD~");
  const clone = tempFolder();
  git(clone, "clone", "--depth=1", `file://${origin}`, ".");

  expect(await builtRelease("1".repeat(40), clone)).toBeUndefined();
  expect(textIn(await builtRelease(released, clone), "a")).toBe("{}");
  expect(git(clone, "rev-list", "--all", "--count")).toBe("1");
});
