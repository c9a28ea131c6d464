import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { posix } from "node:path";
import { messageOf } from "../../common/errors.js";
import { sha256 } from "../../exporters/format/digest.js";
import { SandboxRefused } from "../adapter.js";
import { MIN_NODE_MAJOR } from "../runner/config.js";
import { runnerScript } from "../runner-script.js";
import { runScript, type Shell, unexpected } from "./shell.js";

/** Where the runner and its Node go on a host or in a container. */
export interface Installation {
  /** Its name has the runner's digest, so a new release finds it absent and uploads its own. */
  runner: string;
  /** The runner is only ever started by this path, so that no change to the PATH's Node reaches it. */
  node: string;
  /**
   * How `node` is made from the PATH's Node. A hard link also outlasts that file's removal, and becomes a symbolic
   * one where it cannot work. Without either, only `nodeBinary` is used.
   */
  link?: "hard" | "symbolic";
  /** On the service's machine. It is uploaded if there is no other. */
  nodeBinary?: string;
}

const FOUND = "handoff-found";
const UNUSABLE = "handoff-unusable";

const NODE_FUNCTIONS = `
major() { version=$("$1" --version 2>/dev/null); version=\${version#v}; echo "\${version%%.*}"; }
usable() { [ "$(major "$1")" -ge ${MIN_NODE_MAJOR} ] 2>/dev/null; }`;

// Version managers put a link or a shim on the PATH, so Node itself is asked where it is.
// The last line is the major versions of the runner's Node and of the PATH's, and whether the runner is there.
const KEEP_NODE = `${NODE_FUNCTIONS}
runner=$1 own=$2 link=$3 staged=$2.$$
if [ -n "$link" ] && ! usable "$own" && usable node; then
  real=$(node -p process.execPath)
  usable "$real" || real=$(command -v node)
  (umask 077; mkdir -p "\${own%/*}")
  { [ "$link" = hard ] && ln "$real" "$staged" 2>/dev/null && usable "$staged"; } ||
    { rm -f "$staged"; ln -s "$real" "$staged"; }
  mv -f "$staged" "$own"
  rm -f "$staged"
fi
printf '\\n${FOUND}:%s:%s:%s\\n' "$(major "$own")" "$([ -z "$link" ] || major node)" "$([ -s "$runner" ] && echo yes)"`;

// Uploads overwrite in place, can stop halfway and can come again, so only a copy of checked bytes gets the real
// name. Looking at that name last lets a replayed command succeed although the first one took the upload.
const PUBLISH = `
const fs = require("fs"), [staged, path, digest] = process.argv.slice(1), copy = staged + process.pid;
try {
  const bytes = fs.readFileSync(staged);
  if (require("crypto").createHash("sha256").update(bytes).digest("hex") === digest) {
    fs.writeFileSync(copy, bytes, { mode: 0o700 });
    fs.renameSync(copy, path);
  }
} catch (error) { console.log(error.message); }
for (const file of [staged, copy]) fs.rmSync(file, { force: true });
process.exitCode = fs.existsSync(path) ? 0 : 1;`;

// Before there is a Node, only its length can tell a binary that was cut short from one for another system.
const PUBLISH_NODE = `${NODE_FUNCTIONS}
staged=$1 path=$2 digest=$3 size=$4 publish=$5
if [ $(wc -c <"$staged") -eq "$size" ] && chmod 700 "$staged"; then
  if usable "$staged"; then "$staged" -e "$publish" "$staged" "$path" "$digest"
  elif [ -e "$staged" ]; then echo ${UNUSABLE}
  fi
fi
rm -f "$staged"
usable "$path" && echo ${FOUND}`;

/** Puts Node and this release's runner in place, unless they are there. */
export async function install(shell: Shell, installation: Installation): Promise<void> {
  const { runner, node, link = "", nodeBinary } = installation;
  const output = await shell.script(KEEP_NODE, runner, node, link);
  const [, own, onPath, hasRunner] = new RegExp(`^${FOUND}:(.*):(.*):(.*)$`, "m").exec(output) ?? [];
  if (own === undefined) throw unexpected(shell, "looking for Node", output);
  if (!isUsable(own)) {
    if (isUsable(onPath)) throw unexpected(shell, "linking its Node", output);
    if (!nodeBinary) throw nodeMissing(shell, Number(onPath) > 0 ? `Node ${Number(onPath)}` : "no Node");
    await uploadNode(shell, node, await readNodeBinary(nodeBinary));
  }
  if (!hasRunner) await uploadRunner(shell, installation);
}

export async function uploadRunner(shell: Shell, { runner, node }: Installation): Promise<void> {
  const { bytes, digest } = await runnerScript();
  const staged = await stage(shell, runner, bytes);
  await runScript(shell, "installing the runner", '"$@"', node, "-e", PUBLISH, staged, runner, digest);
}

export async function readNodeBinary(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    throw new SandboxRefused("environment_invalid", `the environment's nodeBinary cannot be read: ${messageOf(error)}`);
  }
}

function isUsable(major: string | undefined): boolean {
  return Number(major) >= MIN_NODE_MAJOR;
}

async function uploadNode(shell: Shell, path: string, bytes: Buffer): Promise<void> {
  const staged = await stage(shell, path, bytes);
  const output = await shell.script(PUBLISH_NODE, staged, path, sha256(bytes), `${bytes.length}`, PUBLISH);
  if (output.includes(FOUND)) return;
  if (!output.includes(UNUSABLE)) throw unexpected(shell, "installing Node", output);
  throw nodeMissing(shell, "a nodeBinary that is too old or does not run there");
}

function nodeMissing(shell: Shell, has: string): SandboxRefused {
  return new SandboxRefused(
    "node_missing",
    `${shell.name} has ${has}, and the runner needs Node ${MIN_NODE_MAJOR} or later. Put it on the PATH of a ` +
      'non-interactive shell there, or set the environment\'s "nodeBinary" to one built for its processor and C library',
  );
}

/** Uploads to a new name beside `path`, and returns that name. */
async function stage(shell: Shell, path: string, bytes: Buffer): Promise<string> {
  const staged = posix.join(posix.dirname(path), `upload-${randomUUID()}`);
  try {
    await shell.upload(staged, bytes);
    return staged;
  } catch (error) {
    await shell.script('rm -f -- "$1"', staged).catch(() => {});
    throw error;
  }
}
