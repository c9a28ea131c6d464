import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { dirname, join } from "node:path";
import { removeTree } from "../../exporters/directory/remove.js";
import { cache, findProgram } from "../../infra/programs.js";

const fetched = (process.env.PATH ?? "").split(":").filter((folder) => folder.startsWith(cache));
const SESSION_PATH = [dirname(process.execPath), "/usr/bin", "/bin", ...fetched].join(":");

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/**
 * Starts a real sshd on loopback, with its own keys, that lets this user in. `environment` is an entry for the
 * config's `environments`. `path` is the PATH of its sessions, and `login` is shell that runs before each command.
 */
export async function startSshd({ path = SESSION_PATH, login = ":" } = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "handoff-sshd-")));
  const file = (name, lines) => {
    writeFileSync(join(folder, name), `${lines.join("\n")}\n`);
    return join(folder, name);
  };
  for (const key of ["host", "user"])
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", join(folder, key)]);
  const port = await freePort();
  const session = file("session", [`export PATH='${path}'`, login, 'exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"']);
  const serverConfig = file("sshd_config", [
    `ListenAddress 127.0.0.1:${port}`,
    `HostKey ${folder}/host`,
    `AuthorizedKeysFile ${folder}/user.pub`,
    `ForceCommand /bin/sh ${session}`,
    ...["PidFile none", "StrictModes no", "UsePAM no", "PasswordAuthentication no", "PermitUserRC no"],
    ...["KbdInteractiveAuthentication no", `SetEnv HOME=${folder}`],
  ]);
  const knownHosts = file("known_hosts", [`[127.0.0.1]:${port} ${readFileSync(join(folder, "host.pub"), "utf8")}`]);
  const configFile = file("ssh_config", [
    ...["Host box", "HostName 127.0.0.1", `Port ${port}`, `User ${userInfo().username}`],
    ...[`IdentityFile ${folder}/user`, "IdentitiesOnly yes", "IdentityAgent none"],
    ...[`UserKnownHostsFile ${knownHosts}`, "GlobalKnownHostsFile /dev/null", "UpdateHostKeys no"],
  ]);

  // As root, sshd needs the folder that its service unit would have made.
  if (process.getuid() === 0) mkdirSync("/run/sshd", { recursive: true, mode: 0o755 });
  const server = spawn(findProgram("sshd"), ["-D", "-e", "-f", serverConfig], { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(server, "exit");
  let log = "";
  await new Promise((resolve, reject) => {
    server.stderr.on("data", (chunk) => {
      log += chunk;
      if (log.includes("Server listening")) resolve();
    });
    exited.then(() => reject(new Error(`sshd did not start: ${log}`)), reject);
  });

  return {
    environment: { adapter: "ssh", host: "box", root: join(folder, "root"), configFile },
    folder,
    knownHosts,
    pid: server.pid,
    logins: () => log.split("Accepted publickey").length - 1,
    async close() {
      server.kill();
      await exited;
      server.stderr.destroy();
      await removeTree(folder);
    },
  };
}
