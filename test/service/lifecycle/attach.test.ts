import { spawn } from "node:child_process";
import { once } from "node:events";
import { lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../../sandbox-adapters/runner/fixtures.js";
import { hasPrograms } from "../../support/servers.js";
import { sh, startWorld } from "./world.js";

const CHECKPOINT = { kind: "checkpoint" };
const FORBIDDEN = { code: "attach_forbidden" };
const agentOf = (tenant: string) => ({ tenant, name: "agent", role: "agent", local: false });

/** Tenant `acme` is granted `granted`, which is inside `parent`. */
async function setUp(adapter: string) {
  const parent = scratchFolder();
  const granted = join(parent, "granted");
  mkdirSync(granted);
  const labels = { customer: "acme" };
  const world = await startWorld({ [adapter]: { attach: { acme: { roots: [granted], labels } } }, spare: {} });
  const caller = adapter === "daytona" ? await world.daytona.callerSandbox(labels, { shared: [parent] }) : undefined;
  const acme = world.as(agentOf("acme"));
  const attach = (request: object, by = acme) => by.attach({ externalId: caller?.id, root: granted, ...request });
  return { world, acme, attach, parent, granted, caller };
}

/** Any write, rename or change of mode shows in these. */
function stamps(root: string) {
  return [".", ...readdirSync(root, { recursive: true })].map((name) => {
    const { ino, ctimeNs, mtimeNs } = lstatSync(join(root, name), { bigint: true });
    return [name, ino, ctimeNs, mtimeNs];
  });
}

describe.runIf(hasPrograms("bwrap", "sshd", "ssh"))("attached sandboxes", () => {
  test.for(["local", "ssh", "daytona"])(
    "on %s: adopt, checkpoint, restore and detach, within a grant",
    async (name) => {
      const { world, acme, attach, parent, granted, caller } = await setUp(name);
      symlinkSync(parent, join(granted, "out"));
      await expect(attach({ root: parent })).rejects.toMatchObject(FORBIDDEN);
      await expect(attach({ root: join(granted, "out") })).rejects.toMatchObject(FORBIDDEN);
      await expect(attach({}, world.as(agentOf("other")))).rejects.toMatchObject(FORBIDDEN);
      expect(await acme.sandboxes()).toEqual([]);

      const root = join(granted, "app");
      mkdirSync(root);
      writeFileSync(join(root, "a"), "mine");
      const before = stamps(root);
      const sandbox = await attach({ root });
      await acme.run(CHECKPOINT);
      expect(await acme.head()).toEqual({ a: "mine" });

      // Another task moves the head. The checkpoint merges with it, and brings nothing back.
      await acme.run(sh("printf theirs > b", { task: "other", environment: "spare" }));
      expect((await acme.run(CHECKPOINT)).handoff.version).toBe(2);
      expect(stamps(root)).toEqual(before);
      writeFileSync(join(root, "a"), "edited");
      await acme.run(CHECKPOINT);
      expect(await acme.head()).toEqual({ a: "edited", b: "theirs" });

      const edited = stamps(root);
      const operator = { ...agentOf("acme"), role: "operator" };
      await expect(world.service.sandboxes.replace(operator, sandbox.id, { seconds: 1 })).rejects.toMatchObject({
        code: "sandbox_attached",
      });
      expect(await world.drain(name)).toMatchObject({ moved: [], attached: [{ sandbox: sandbox.id }] });
      expect((await world.service.sandboxes.detach(agentOf("acme"), sandbox.id)).state).toBe("detached");
      expect(stamps(root)).toEqual(edited);
      expect(caller?.state ?? "started").toBe("started");

      const copy = join(granted, "copy");
      await attach({ root: copy, mode: "restore" });
      expect(readdirSync(copy).map((file) => readFileSync(join(copy, file), "utf8"))).toEqual(["edited", "theirs"]);
    },
  );

  test("restoring never costs the caller a file", async () => {
    const { acme, attach, granted } = await setUp("local");
    await acme.run(sh("printf stored > a", { task: "other" }));
    writeFileSync(join(granted, "a"), "only copy");
    await expect(attach({ mode: "restore" })).rejects.toThrow(/empty/);
    expect(readFileSync(join(granted, "a"), "utf8")).toBe("only copy");
  });

  test("a restore is proven by a scan before the sandbox counts as attached", async () => {
    const { world, acme, attach, granted } = await setUp("daytona");
    await acme.run(sh("printf stored > a", { task: "other", environment: "spare" }));
    world.onCall("restore", (_, proceed) => proceed().finally(() => rmSync(join(granted, "a"))));
    await expect(attach({ mode: "restore" })).rejects.toMatchObject({ code: "restore_failed" });
    expect(await attach({ mode: "restore" })).toMatchObject({ version: 1 });
  });

  test("a tree under constant writing gives a version whose files match their digests, or tree_changing", async () => {
    const { world, acme, attach, granted } = await setUp("local");
    await attach({});
    const script = `console.log("writing");
      for (let n = 0; ; n++) fs.writeFileSync(String(n % 20), Buffer.alloc(n % 20 ? 100 : 2e6, String(n)));`;
    const writer = spawn(process.execPath, ["-e", script], { cwd: granted });
    onTestFinished(() => void writer.kill());
    await once(writer.stdout, "data");

    for (let round = 0; round < 2; round++) {
      const { state, error, hold } = await acme.attempt(CHECKPOINT);
      expect([state === "completed" || error.code === "tree_changing", hold]).toEqual([true, null]);
      // Reading checks every file against its digest.
      await acme.head();
    }
    writer.kill();
    await once(writer, "exit");
    await acme.run(CHECKPOINT);
    const onDisk = readdirSync(granted).map((name) => [name, readFileSync(join(granted, name), "latin1")]);
    expect(await acme.head()).toEqual(Object.fromEntries(onDisk));
    expect((await world.service.holds.list(agentOf("acme"), {})).items).toEqual([]);
  });
});
