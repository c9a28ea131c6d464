import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { posix } from "node:path";
import type { Readable } from "node:stream";
import { messageOf } from "../../exporters/format/errors.js";
import { SandboxRefused } from "../adapter.js";
import type { SshEnvironment } from "../environments.js";
import { MIN_NODE_MAJOR } from "../runner/config.js";
import { GREETING } from "../runner/connection.js";
import { runnerScript } from "../runner-script.js";
import type { SshClient } from "./client.js";

// Each script is one line of POSIX shell, because the login shell that passes it on may be of any kind.
const LOOK = [
  `printf '\\n%s\\n' '${GREETING.trim()}'`,
  'if [ -s "$2" ]; then echo installed; fi',
  '"$1" --version 2>/dev/null </dev/null || true',
].join("; ");
// The length shows that the upload was not cut short, and the rename that nobody runs half a file.
const UPLOAD = [
  'umask 077 && mkdir -p "$1" && cat > "$2.$$" && [ $(wc -c < "$2.$$") -eq "$3" ]',
  'chmod 700 "$2.$$" && mv -f "$2.$$" "$2" || { rm -f "$2.$$"; exit 1; }',
].join(" && ");

/** Puts the runner on the host unless it is there, and returns the command that starts it. */
export async function installRunner(client: SshClient, { host, root, nodeBinary }: SshEnvironment): Promise<string[]> {
  const { bytes, digest } = await runnerScript();
  const script = posix.join(root, "tools", `runner-${digest}.cjs`);
  const binary = nodeBinary === undefined ? undefined : await measure(nodeBinary);
  const node = binary ? posix.join(root, "tools", `node-${binary.digest}`, "node") : "node";
  const upload = (path: string, size: number, content: Buffer[] | Readable): Promise<Buffer> =>
    client.run(["sh", "-c", UPLOAD, "sh", posix.dirname(path), path, `${size}`], content);
  const look = async (): Promise<{ installed: boolean; major: number }> => {
    const answer = (await client.run(["sh", "-c", LOOK, "sh", node, script])).toString();
    return { installed: /^installed$/m.test(answer), major: Number(/^v(\d+)\./m.exec(answer)?.[1] ?? 0) };
  };

  let found = await look();
  if (binary && found.major === 0) {
    await upload(node, binary.size, createReadStream(binary.path));
    found = await look();
  }
  if (found.major < MIN_NODE_MAJOR) {
    const has = found.major > 0 ? `Node ${found.major}` : binary ? "a nodeBinary that does not run there" : "no Node";
    throw new SandboxRefused(
      "node_missing",
      `${host} has ${has}, and the runner needs Node ${MIN_NODE_MAJOR} or later. Install it on the PATH of a ` +
        'non-interactive ssh session, or set the environment\'s "nodeBinary" to a Node built for that host',
    );
  }
  if (!found.installed) await upload(script, bytes.length, [bytes]);
  return [node, script];
}

async function measure(path: string): Promise<{ path: string; digest: string; size: number }> {
  const hash = createHash("sha256");
  let size = 0;
  try {
    for await (const chunk of createReadStream(path)) {
      hash.update(chunk);
      size += chunk.length;
    }
  } catch (error) {
    throw new SandboxRefused("environment_invalid", `the environment's nodeBinary cannot be read: ${messageOf(error)}`);
  }
  return { path, digest: hash.digest("hex"), size };
}
