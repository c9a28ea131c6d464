import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLI, installCli, launch, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { seededBytes, snapshot, writeFiles } from "../../support/trees.js";

const W = ["-w", "w"];
const paths = ({ items }) => items.map(({ path }) => path);

test("run passes options and streams through, and --json prints what the API does", async () => {
  const cli = await installCli().serve();
  const api = async (path: string) =>
    (await fetch(`${cli.url}/v1${path}`, { headers: { authorization: `Bearer ${cli.env.HANDOFF_API_KEY}` } })).json();
  const flags = ["--from", tempFolder({ "d/a": "in\n" }), "--cwd", "d", "--env", "X=1=2", "--output", "d/b"];
  const plain = await cli.run([...W, "run", ...flags, "sh", "-c", "cat a; echo $X $0 >&2; cp a b", "--json"]);
  expect(plain.stdout).toBe("in\n");
  expect(plain.stderr).toMatch(/^1=2 --json$.*completed.*version 2.*handoff pull/ms);

  const failed = await cli.json(["run", ...W, "--", "sh", "-c", "echo noise; echo x > c; exit 9"], { status: 1 });
  expect(failed).toEqual(await api(`/operations/${failed.id}`));
  expect(await cli.json(["show", failed.id])).toEqual(failed);
  expect(await cli.json(["logs", failed.id])).toEqual(await api(`/operations/${failed.id}/logs`));
  expect(await cli.json(["operations", "--salvage"])).toEqual({ items: [failed], nextCursor: null });
  expect(await cli.json(["history", ...W])).toEqual(await api("/workspaces/w/versions"));
  expect(await cli.json(["events"])).toEqual(await api("/events"));
  expect(await cli.json(["show", "op_none"], { status: 1 })).toEqual(await api("/operations/op_none"));
  expect((await cli.run(["cat", "c", "--operation", failed.id])).stdout).toBe("x\n");
  expect((await cli.run(["show", failed.id])).stdout).toMatch(/exit code 9.*Salvage/s);

  const again = ["run", ...W, "--idempotency-key", "k"];
  const detached = await cli.json([...again, "--detach", "--", "true"]);
  expect(await cli.json([...again, "--", "true"])).toMatchObject({ id: detached.id, state: "completed" });
  expect(await cli.json([...again, "--", "false"], { status: 1 })).toMatchObject({ code: "idempotency_conflict" });
});

test("files are written, moved, compared, reverted and read back", async () => {
  const cli = await installCli().serve();
  const binary = seededBytes(1, 100_001);
  const folder = tempFolder({ binary });
  await cli.json(["write", "a", ...W], { stdin: "one\n" });
  expect((await cli.json(["write", "a", ...W], { stdin: "two\n", status: 1 })).error.code).toBe("target_exists");
  await cli.json(["write", "a", ...W, "--overwrite"], { stdin: "two\n" });
  expect((await cli.run(["diff", "1", "2", ...W])).stdout).toMatch(/^M a\n.*^-one\n\+two\n$/ms);
  await cli.json(["write", "raw", ...W], { stdin: binary });
  await cli.json(["copy", "raw", "b", ...W]);
  await cli.json(["move", "b", "d/c", ...W]);
  await cli.json(["delete", "raw", ...W]);
  await cli.json(["upload", join(folder, "binary"), "up", ...W]);
  expect(paths(await cli.json(["ls", "-r", ...W]))).toEqual(["a", "d", "d/c", "up"]);
  expect((await cli.run(["cat", "d/c", ...W])).bytes.equals(binary)).toBe(true);
  expect((await cli.json(["cat", "up", ...W])).content).toBe(binary.toString("base64"));
  expect(await (await fetch((await cli.json(["link", "a", ...W])).url)).text()).toBe("two\n");

  await cli.json(["archive", join(folder, "all.tgz"), ...W]);
  await cli.json(["import", "-", "-w", "other"], { stdin: readFileSync(join(folder, "all.tgz")) });
  const fork = await cli.json(["fork", "twin", ...W]);
  expect((await cli.json(["workspaces", "show", "other"])).treeDigest).toBe(fork.treeDigest);
  await cli.json(["revert", "1", ...W]);
  expect(paths(await cli.json(["diff", "1", "head", ...W]))).toEqual([]);
});

test("an approver sees what the digest covers, as text, and runs the command offered", async () => {
  const cli = await installCli().serve();
  const { key } = await cli.json(["keys", "create", "--role", "approver"]);
  const approver = { env: { HANDOFF_API_KEY: key } };
  await cli.json(["workspaces", "set", "w", "--approval", "write"]);
  const { settings } = await cli.json(["workspaces", "set", "w", "--approval-ttl", "60"]);
  expect(settings.approval).toEqual({ required: ["write"], ttlSeconds: 60 });
  const name = "a\u001b[2J\u009b\u202e\nb";
  const { id } = await cli.json(["write", name, ...W], { stdin: "new\u001b[1A line\n", status: 3 });
  const { stdout } = await cli.run(["show", id]);
  expect(stdout).toContain("+new\\u001b[1A line");
  const offered = /handoff (approve .*)/.exec(stdout)[1].split(" ");
  await cli.run(offered, { status: 1 });
  expect(await cli.json([...offered, "--wait"], approver)).toMatchObject({ state: "completed" });
  for (const args of [["show", id], ["ls", ...W], ["ls", ...W, "--json"], ["operations"], ["cat", `${name}!`, ...W]]) {
    const outcome = await cli.start(args).ended;
    expect(outcome.stdout + outcome.stderr).not.toMatch(/[^\P{Cc}\n]|\u202e/u);
  }
  expect((await cli.json(["check", id])).availability.status).toBe("available");
  expect((await cli.json(["review", id, "--accept"], approver)).review.verdict).toBe("accept");

  for (const [command, options, state] of [
    ["reject", approver, "rejected"],
    ["cancel", {}, "cancelled"],
  ] as const) {
    const waiting = await cli.json(["write", "x", ...W], { status: 3 });
    expect((await cli.json([command, waiting.id], options)).state).toBe(state);
  }
});

test("pull refuses to lose an edit, and a conflicting push is merged or abandoned", async () => {
  const cli = await installCli().serve();
  const folder = tempFolder({ a: "1", ".env": "k" });
  expect((await cli.run(["push", folder, ...W, "--dry-run"])).stdout).toMatch(/^A \.env\nA a\n/);
  expect((await cli.run(["push", folder, ...W])).stderr).toMatch(/look like secrets.*\.env/);
  await cli.run(["write", "a", ...W, "--overwrite"], { stdin: "theirs" });
  writeFiles(folder, { a: "mine" });
  expect(await cli.json(["pull", folder, ...W], { status: 1 })).toMatchObject({ code: "local_changes", paths: ["a"] });
  const first = await cli.json(["push", folder, ...W], { status: 3 });
  expect((await cli.json(["holds"])).items).toEqual([first.hold]);
  expect((await cli.json(["abandon", first.id])).state).toBe("abandoned");
  const second = await cli.json(["push", folder, ...W], { status: 3 });
  expect((await cli.json(["merge", second.id, "--choose", "a=head"])).state).toBe("completed");
  expect(await cli.json(["pull", folder, ...W])).toMatchObject({ written: 1 });
  expect(readFileSync(join(folder, "a"), "utf8")).toBe("theirs");
});

test("cat and pull deliver no byte of a file whose last chunk has rotted", async () => {
  const cli = installCli();
  const content = seededBytes(1, 5 << 20);
  await cli.run(["push", tempFolder({ big: content }), ...W]);
  const store = join(cli.env.HANDOFF_HOME, "store");
  for (const [path, { type }] of Object.entries(snapshot(store))) {
    const bytes = type === "file" ? readFileSync(join(store, path)) : Buffer.alloc(0);
    const at = bytes.indexOf(content.subarray(-64));
    if (at < 0) continue;
    bytes[at] ^= 1;
    rmSync(join(store, path));
    writeFiles(store, { [path]: bytes });
  }
  const folder = tempFolder();
  expect(await cli.json(["pull", folder, ...W], { status: 1 })).toMatchObject({ code: "content_corrupt" });
  expect(snapshot(folder)).toEqual({});
  expect(await cli.run(["cat", "big", ...W], { status: 1 })).toMatchObject({
    stdout: "",
    stderr: expect.stringContaining("content_corrupt"),
  });
});

test("an operator drains, maintains and deletes", async () => {
  const environments = { old: { adapter: "local" }, next: { adapter: "local" } };
  const cli = await installCli({ config: { defaultEnvironment: "old", environments } }).serve();
  await cli.run(["write", "a", ...W], { stdin: "1" });
  expect((await cli.json(["environments"])).items).toHaveLength(2);
  expect((await cli.json(["sandboxes", "drain", "old", "--dry-run"])).moved).toHaveLength(1);
  expect(await cli.json(["drain", "old", "--to", "next"])).toMatchObject({ busy: [], workspaces: ["w"] });
  expect((await cli.json(["sandboxes", "list"])).items).toEqual([]);
  expect(await cli.json(["doctor"])).toMatchObject({ ok: true });
  expect(await cli.json(["scrub", "--sample", "1"])).toMatchObject({ damagedPacks: [] });
  expect(await cli.json(["gc", "--dry-run", "--grace", "0"])).toMatchObject({ dryRun: true });
  expect(await cli.json(["rebuild"])).toMatchObject({ problems: [] });

  const { id, key } = await cli.json(["keys", "create", "--role", "agent", "--tenant", "acme"]);
  const acme = { env: { HANDOFF_API_KEY: key } };
  expect(await cli.json(["whoami"], acme)).toMatchObject({ tenant: "acme", role: "agent" });
  await cli.json(["upload", "-", "a", "-w", "theirs"], acme);
  await cli.json(["keys", "revoke", id]);
  expect((await cli.json(["whoami"], { ...acme, status: 1 })).status).toBe(401);
  expect((await cli.json(["keys", "list"])).items).toHaveLength(2);
  expect((await cli.json(["tenants", "delete", "acme"])).workspaces).toEqual(["theirs"]);
  await cli.json(["workspaces", "delete", "w"]);
  expect((await cli.json(["workspaces", "list"])).items).toEqual([]);
  await cli.run(["whoami", "--as", "other"], { status: 2 });
});

test("in process, a folder is attached and checkpointed, and --as names the actor", async () => {
  const cli = installCli();
  const folder = tempFolder({ a: "1" });
  const { id } = await cli.json(["sandboxes", "attach", folder, ...W]);
  writeFiles(folder, { b: "2" });
  expect(await cli.json(["checkpoint", ...W, "--output", "b", "--as", "ada"])).toMatchObject({ submittedBy: "ada" });
  expect((await cli.json(["sandboxes", "detach", id])).state).toBe("detached");
});

describe.runIf(process.platform === "linux" && hasPrograms("script"))("on a terminal", () => {
  test("push draws a progress bar", async () => {
    const cli = installCli();
    const command = `'${process.execPath}' '${CLI}' push '${tempFolder({ a: "1" })}' -w w`;
    const { status, stdout } = await launch("script", ["-qec", command, "/dev/null"], cli).ended;
    expect([status, stdout]).toEqual([0, expect.stringMatching(/Scanning .*Uploading .*completed/s)]);
  });
});
