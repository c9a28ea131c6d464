import { posix } from "node:path";
import { quote, join as shellJoin } from "shlex";
import { sha256 } from "../../exporters/format/digest.js";
import { install, readNodeBinary } from "../base/install.js";
import type { Shell } from "../base/shell.js";
import { GREETING } from "../runner/transport/connection.js";
import { runnerScript } from "../runner-script.js";
import type { SshClient } from "./client.js";
import type { SshEnvironment } from "./settings.js";

/** It is one line, because the login shell that passes it on may be of any kind. */
const UPLOAD = 'umask 077 && mkdir -p "$1" && cat > "$2"';

/** Puts the runner on the host unless it is there, and returns the command that starts it. */
export async function installRunner(client: SshClient, { host, root, nodeBinary }: SshEnvironment): Promise<string[]> {
  const runner = posix.join(root, "tools", `runner-${(await runnerScript()).digest}.cjs`);
  const origin = nodeBinary === undefined ? "host" : sha256(await readNodeBinary(nodeBinary));
  const node = posix.join(root, "tools", `node-${origin}`, "node");
  // A hard link would keep the host's own updates of that Node from the runner, and hide the tools beside it.
  await install(shellOf(client, host), { runner, node, nodeBinary, link: nodeBinary ? undefined : "symbolic" });
  return [node, runner];
}

function shellOf(client: SshClient, name: string): Shell {
  return {
    name,
    // The script travels as input, so that the login shell does not have to parse it.
    async script(source, ...args) {
      const input = `printf %s ${quote(GREETING)}; ${shellJoin(["sh", "-c", source, "sh", ...args])} </dev/null 2>&1 || true`;
      return (await client.run(["sh"], [Buffer.from(`${input}\n`)])).toString();
    },
    async upload(path, bytes) {
      await client.run(["sh", "-c", UPLOAD, "sh", posix.dirname(path), path], [bytes]);
    },
  };
}
