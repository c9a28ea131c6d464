import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { SandboxRefused } from "../../sandbox-adapters/adapter.js";
import { liveProcesses } from "../../sandbox-adapters/runner/system/processes.js";
import { hasPrograms } from "../support/servers.js";
import { startSshd } from "../support/sshd.js";
import { attachContract, sandboxContract } from "./contract.js";
import { sh, until } from "./driver.js";
import { adapterFor, sandboxIn, scratchFolder } from "./runner/fixtures.js";

async function ownSshd(options) {
  const sshd = await startSshd(options);
  onTestFinished(() => sshd.close());
  return sshd;
}

async function refusalOf(environment) {
  const error = await sandboxIn((await adapterFor(environment)).adapter).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(SandboxRefused);
  return error;
}

describe.runIf(hasPrograms("sshd", "ssh"))("ssh, with a noisy login and a root that needs quoting", () => {
  let sshd: Awaited<ReturnType<typeof startSshd>>;
  let environment: typeof sshd.environment;
  beforeAll(async () => {
    sshd = await startSshd({ login: "printf 'Welcome\\nHOFR'; echo 'mind the gap' >&2; umask 077" });
    environment = { ...sshd.environment, root: join(sshd.folder, 'it\'s a "$(root)" `x` *') };
  });
  afterAll(() => sshd.close());

  const setUp = async () => ({
    ...(await adapterFor(environment)),
    folder: async () => {
      const root = scratchFolder();
      return { root, grant: { roots: [root], labels: {} } };
    },
  });
  sandboxContract(setUp);
  attachContract(setUp);

  test.runIf(hasPrograms("bwrap"))("bubblewrap confines actions on the host", async () => {
    const { adapter } = await adapterFor({ ...environment, isolation: "bubblewrap", network: false });
    const { driver } = await sandboxIn(adapter);
    const script = `pwd; umask; ls ${sshd.folder}/user; grep -c : /proc/net/dev`;
    expect((await driver.run(sh(script))).stdout).toBe("/workspace\n0022\n1\n");
    expect(await adapter.warnings()).toEqual([]);
    const plain = (await adapterFor(environment)).adapter;
    expect(await plain.warnings()).toEqual([expect.stringMatching(/no isolation.*Bubblewrap works there/)]);
  });

  test("more sandboxes than one connection has sessions for share two", async () => {
    const before = sshd.logins();
    const { adapter } = await adapterFor(environment);
    for (let made = 0; made < 11; made++) await (await sandboxIn(adapter)).driver.tree();
    expect(sshd.logins() - before).toBe(2);
  });

  test("an action outlives its connection", async () => {
    const { adapter } = await adapterFor(environment);
    const { driver, handle } = await sandboxIn(adapter);
    const operation = await driver.begin(`echo up; ${until("go")}; echo ran >> count; echo done`);
    const watching = driver.follow(operation).catch((error) => error);
    const rows = liveProcesses();
    const sessions = rows.filter(({ parent }) => parent === sshd.pid).map(({ pid }) => pid);
    const helpers = rows.filter(({ parent, name }) => sessions.includes(parent) && name.startsWith("sshd"));
    for (const pid of [...helpers.map(({ pid }) => pid), ...sessions]) process.kill(pid, "SIGKILL");
    expect((await watching).code).toBe("ssh_failed");

    writeFileSync(join(handle.data.workspace, "go"), "");
    expect(await driver.follow(operation)).toMatchObject({ exit: { kind: "exited", code: 0 }, stdout: "up\ndone\n" });
    expect(await driver.read("count")).toBe("ran\n");
  });
});

describe.runIf(hasPrograms("sshd", "ssh"))("ssh, with a host of its own", () => {
  test("an unknown or changed host key and a refused login are named, and nothing reaches the host", async () => {
    const sshd = await ownSshd();
    const known = readFileSync(sshd.knownHosts, "utf8");
    writeFileSync(sshd.knownHosts, "");
    expect((await refusalOf(sshd.environment)).message).toMatch(/host key of box is not known/);
    writeFileSync(sshd.knownHosts, `${known.split(" ")[0]} ${readFileSync(join(sshd.folder, "user.pub"))}`);
    expect((await refusalOf(sshd.environment)).message).toMatch(/host key of box has changed/);
    writeFileSync(sshd.knownHosts, known);
    writeFileSync(join(sshd.folder, "user.pub"), readFileSync(join(sshd.folder, "host.pub")));
    expect((await refusalOf(sshd.environment)).message).toMatch(/refused the login/);
    expect(existsSync(sshd.environment.root)).toBe(false);
  });

  test("a host without a recent Node is refused, and works once nodeBinary is set", async () => {
    const path = join(scratchFolder(), "bin");
    mkdirSync(path);
    for (const tool of ["sh", "cat", "wc", "mkdir", "chmod", "mv", "rm"]) {
      symlinkSync(existsSync(`/bin/${tool}`) ? `/bin/${tool}` : `/usr/bin/${tool}`, join(path, tool));
    }
    const sshd = await ownSshd({ path });
    expect(await refusalOf(sshd.environment)).toMatchObject({ code: "node_missing", message: /no Node.*nodeBinary/ });
    writeFileSync(join(path, "node"), "#!/bin/sh\necho v16.20.2\n", { mode: 0o755 });
    expect((await refusalOf(sshd.environment)).message).toMatch(/has Node 16/);
    expect(existsSync(sshd.environment.root)).toBe(false);

    const nodeBinary = join(scratchFolder(), "node");
    writeFileSync(nodeBinary, `#!/bin/sh\nexec '${process.execPath}' "$@"\n`);
    const { driver } = await sandboxIn((await adapterFor({ ...sshd.environment, nodeBinary })).adapter);
    expect((await driver.run(sh("echo works"))).stdout).toBe("works\n");
    expect(readdirSync(join(sshd.environment.root, "tools"))).toHaveLength(2);
  });

  test("a wiped host reports its sandboxes missing, and one that is down reports them unreachable", async () => {
    const sshd = await ownSshd();
    const { adapter } = await adapterFor(sshd.environment);
    const handle = await adapter.create("sb-1", { owner: "owner", tenant: "acme", slot: "a" });
    rmSync(sshd.environment.root, { recursive: true });
    await expect.poll(() => adapter.inspect(handle), { timeout: 30_000 }).toBe("missing");
    await adapter.close();
    await sshd.close();
    expect(await adapter.inspect(handle)).toBe("unreachable");
  });
});
