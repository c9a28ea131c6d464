import { randomBytes } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../exporters/format/digest.js";
import { unpack } from "../../exporters/format/pack.js";
import { EMPTY_TREE } from "../../exporters/format/tree.js";
import { SandboxRefused } from "../../sandbox-adapters/adapter.js";
import { RunnerRefused } from "../../sandbox-adapters/runner-client.js";
import { Driver, exec, sh, WHOLE } from "./driver.js";
import { processContract } from "./process-contract.js";

const unique = (prefix) => `${prefix}${randomBytes(8).toString("hex")}`;

async function names(adapter, owner) {
  const found = [];
  for await (const { name } of adapter.list(owner)) found.push(name);
  return found;
}

async function refusal(call) {
  const error = await call.then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(RunnerRefused);
  return error.code;
}

/**
 * What every adapter must do, checked through runner calls alone, so that it also runs against a hosted provider.
 * `setUp()` is called in each test and gives `{ adapter, owner? }`.
 */
export function sandboxContract(setUp) {
  async function created() {
    const { adapter, owner = unique("owner"), keepsConnection } = await setUp();
    const spec = { owner, tenant: "acme", slot: unique("") };
    const handle = await adapter.create(unique("sb-"), spec);
    onTestFinished(() => adapter.destroy(handle));
    // The service stores the handle as JSON.
    return { adapter, spec, handle, keepsConnection, driver: new Driver(adapter, JSON.parse(JSON.stringify(handle))) };
  }

  test("a sandbox starts empty, is adopted by name, is listed for its owner, and can be destroyed twice", async () => {
    const { adapter, spec, handle, driver } = await created();
    expect(await adapter.check()).not.toBe("");
    expect(await adapter.inspect(handle)).toBe("running");
    await driver.run(sh("echo kept > file"), { expect: EMPTY_TREE.digest });

    const adopted = await adapter.create(handle.name, spec);
    expect(adopted.externalId).toBe(handle.externalId);
    expect(await new Driver(adapter, adopted).read("file")).toBe("kept\n");
    await expect.poll(() => names(adapter, spec.owner), { timeout: 60_000 }).toContain(handle.name);
    expect(await names(adapter, unique("stranger"))).toEqual([]);

    await adapter.destroy(handle);
    await adapter.destroy(handle);
    await expect.poll(() => adapter.inspect(handle), { timeout: 60_000 }).toBe("missing");
    await expect(driver.tree()).rejects.not.toBeInstanceOf(RunnerRefused);
  });

  test("stopping ends the action and keeps the disk; the action is then sealed as lost and never runs again", async () => {
    const { adapter, handle, driver } = await created();
    const script = "echo ran >> count; echo up; sleep 600";
    const operation = await driver.begin(script);
    await adapter.stop(handle);
    await adapter.stop(handle);
    expect(await adapter.inspect(handle)).toBe("stopped");
    await expect(driver.status(operation)).rejects.not.toBeInstanceOf(RunnerRefused);

    await adapter.start(handle);
    await adapter.start(handle);
    const { seal } = await driver.launch(operation, sh(script), { waitMs: 10_000 });
    expect(seal.exit).toEqual({ kind: "lost" });
    expect(await driver.read("count", seal.tree)).toBe("ran\n");
  });

  processContract(created);

  test("a ticket does not survive a stop", async () => {
    const { adapter, handle, driver } = await created();
    const operation = await driver.prepare({ expect: EMPTY_TREE.digest });
    await adapter.stop(handle);
    await adapter.start(handle);
    expect(await driver.launch(operation, sh("touch ran"))).toEqual({ state: "unknown" });
    expect(await driver.tree()).toEqual(EMPTY_TREE);
  });

  test("restored bytes reach the command, and its logs, exit code and files come back", async () => {
    const { driver } = await created();
    const input = Buffer.concat([randomBytes(300_000), Buffer.from("\r\n--DAYTONA-FILE-BOUNDARY--\r\n\0")]);
    const { tree } = await driver.restore({ input });
    const script =
      'for _ in $(seq 15); do cat input; done > big; echo note > note; printf %s "$1$V"; echo no >&2; exit 3';
    const text = 'it\'s "$HOME" `id` é\n';
    const action = exec(["sh", "-c", script, "sh", text], {
      env: { V: text },
      outputs: [{ path: "big", clean: false }],
    });
    const result = await driver.run(action, { expect: tree.digest });

    const big = Buffer.concat(Array(15).fill(input));
    expect(result).toMatchObject({ exit: { kind: "exited", code: 3 }, stdout: text + text, stderr: "no\n" });
    expect(result.outputs).toEqual([
      { path: "big", digest: sha256(big), size: big.length, fresh: true, readable: true },
    ]);
    expect(sha256(await driver.bytes("big", result.tree))).toBe(sha256(big));
    expect([...(await unpack(result.preview)).keys()].sort()).toEqual([result.tree.node, sha256("note\n")].sort());
  });

  test("replayed and overlapping calls run the action once", async () => {
    const { driver } = await created();
    const operation = await driver.prepare({ expect: EMPTY_TREE.digest });
    expect((await driver.call("prepare", operation.request)).reply.ticket).toBe(operation.watching.ticket);
    const launch = () => driver.launch(operation, sh("echo ran >> count"), { waitMs: 30_000 });
    const statuses = [...(await Promise.all([launch(), launch(), launch()])), await launch()];
    expect(statuses[0].state).toBe("sealed");
    for (const status of statuses) expect(status).toEqual(statuses[0]);
    expect(await refusal(driver.call("prepare", operation.request))).toBe("claimed");
    expect(await driver.read("count")).toBe("ran\n");
  });

  test("only the latest ticket for the expected tree starts anything, and a cancel spends it", async () => {
    const { driver } = await created();
    expect((await driver.prepare({ expect: sha256("another tree") })).watching.ticket).toBeNull();
    const voided = await driver.prepare({ expect: EMPTY_TREE.digest });
    const operation = await driver.prepare({ expect: EMPTY_TREE.digest });
    expect(await driver.launch(voided, sh("touch ran"))).toEqual({ state: "unknown" });
    expect(await driver.status(operation)).toEqual({ state: "ticketed" });
    expect(await driver.cancel(operation, false)).toEqual({ state: "withdrawn" });
    expect(await driver.launch(operation, sh("touch ran"))).toEqual({ state: "withdrawn" });
    expect(await driver.tree()).toEqual(EMPTY_TREE);
  });

  test("a late restore or prepare is refused and harms nothing", async () => {
    const { driver } = await created();
    const { replay } = await driver.restore({ file: "old" });
    await replay();
    const operation = await driver.begin("printf new > file; echo up; sleep 600");
    expect(await refusal(replay())).toBe("fenced");
    const later = { fence: { epoch: 99, step: 0 }, steps: [] };
    expect(await refusal(driver.call("restore", { ...later, operationId: "op_next" }))).toBe("claimed");

    await driver.cancel(operation);
    expect((await driver.follow(operation)).exit).toEqual({ kind: "cancelled" });
    expect(await refusal(driver.call("restore", { ...later, operationId: operation.request.operationId }))).toBe(
      "claimed",
    );
    await driver.call("restore", { ...later, operationId: "op_next" });
    expect(await driver.read("file")).toBe("new");
  });

  test("an action gets its secret, which its log does not keep, and leaves no process behind", async () => {
    const { driver } = await created();
    const secret = unique("s3cret'\"$");
    const script = 'printf %s "$TOKEN" | wc -c > length; echo "[$TOKEN]"; (sleep 600 &) ; echo done > /dev/stderr';
    const result = await driver.run(sh(script), { expect: EMPTY_TREE.digest, secrets: { TOKEN: secret } });
    expect(result).toMatchObject({ stdout: "[[redacted]]\n", stderr: "done\n" });
    expect(result.killed).toHaveLength(1);
    expect(Number(await driver.read("length", result.tree))).toBe(secret.length);
  });
}

/**
 * Attaching, for providers whose sandboxes the test can reach through its own file system. `setUp()` gives
 * `{ adapter, owner?, folder }`; `folder()` gives a caller's empty folder as `{ root, externalId?, grant }`.
 */
export function attachContract(setUp) {
  async function prepared() {
    const { adapter, owner = unique("owner"), folder } = await setUp();
    return { adapter, spec: { owner, ...(await folder()) } };
  }

  async function attached(adapter, spec) {
    const handle = await adapter.attach(unique("sb-"), spec);
    onTestFinished(() => adapter.detach(handle));
    return { handle, driver: new Driver(adapter, handle) };
  }

  test("attaching, scanning and detaching change nothing in a caller's folder, and it cannot be destroyed", async () => {
    const { adapter, spec } = await prepared();
    const file = join(spec.root, "work");
    writeFileSync(file, "mine");
    const stamps = () => [spec.root, file].map((path) => lstatSync(path, { bigint: true }).ctimeNs);
    const before = stamps();
    const { handle, driver } = await attached(adapter, spec);
    expect(await adapter.attach(handle.name, spec)).toEqual(handle);
    expect(await adapter.inspect(handle)).toBe("running");
    expect(await driver.read("work", await driver.tree(WHOLE))).toBe("mine");
    expect(await names(adapter, spec.owner)).toEqual([]);

    await expect(adapter.destroy(handle)).rejects.toMatchObject({ code: "attach_forbidden" });
    await adapter.detach(handle);
    await adapter.detach(handle);
    expect([readdirSync(spec.root), readFileSync(file, "utf8"), stamps()]).toEqual([["work"], "mine", before]);
  });

  test("a folder that does not exist yet is refused unless it is to be made and restored into", async () => {
    const { adapter, spec } = await prepared();
    const root = join(spec.root, "new folder");
    await expect(attached(adapter, { ...spec, root, create: false })).rejects.toMatchObject({
      code: "attach_forbidden",
    });
    const { driver } = await attached(adapter, { ...spec, root, create: true });
    await driver.restore({ file: "restored" });
    expect(readFileSync(join(root, "file"), "utf8")).toBe("restored");
  });

  test("only a folder within the grant can be attached, however it is spelled", async () => {
    const { adapter, spec } = await prepared();
    const [allowed, other] = [join(spec.root, "allowed"), join(spec.root, "allowed-not")];
    for (const folder of [allowed, other]) mkdirSync(folder);
    symlinkSync(other, join(allowed, "link"));
    const grant = { ...spec.grant, roots: [allowed] };
    for (const root of [
      other,
      dirname(allowed),
      `${allowed}/../allowed-not`,
      `${allowed}/link`,
      `${allowed}/link/new`,
    ]) {
      const error = await adapter.attach(unique("sb-"), { ...spec, root, grant }).catch((thrown) => thrown);
      expect(error, root).toBeInstanceOf(SandboxRefused);
      expect(error.code).toBe("attach_forbidden");
    }
    expect(readdirSync(other)).toEqual([]);
    await attached(adapter, { ...spec, root: allowed, grant });
  });
}
