import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { sha256 } from "../../exporters/format/digest.js";
import { messageOf } from "../../exporters/format/errors.js";
import { SandboxRefused } from "../adapter.js";
import { MIN_NODE_MAJOR, type RunnerCommand, runnerArguments } from "../runner/config.js";
import { runnerScript } from "../runner-script.js";
import { type Layout, ownNode, runnerConfig, unexpected } from "./layout.js";
import type { Toolbox } from "./toolbox.js";

const DONE = "handoff-done";
const UNUSABLE = "handoff-unusable";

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
if (fs.existsSync(path)) console.log("${DONE}");`;

// Before there is a Node, only its length can tell a binary that was cut short from one for another system.
const PUBLISH_NODE = `
staged=$1 path=$2 digest=$3 size=$4 publish=$5
if [ $(wc -c <"$staged") -eq "$size" ] && chmod 700 "$staged"; then
  if "$staged" -e 'process.exit(parseInt(process.versions.node) >= ${MIN_NODE_MAJOR} ? 0 : 1)'
  then "$staged" -e "$publish" "$staged" "$path" "$digest"
  elif [ -e "$staged" ]; then echo ${UNUSABLE}
  fi
fi
rm -f "$staged"
[ -x "$path" ] && echo ${DONE}`;

/** The runner's name has its digest, so a new release finds it absent and uploads its own. */
export async function runnerWords(layout: Layout, command: RunnerCommand): Promise<[string, string, ...string[]]> {
  const { digest } = await runnerScript();
  const runner = `${layout.folder}/runner-${digest.slice(0, 16)}.cjs`;
  return [layout.node, runner, ...runnerArguments(command, runnerConfig(layout))];
}

/** Puts this release's runner in place, and Node if the image has none. */
export async function install(toolbox: Toolbox, layout: Layout, nodeBinary: string | undefined): Promise<void> {
  if (layout.node === ownNode(layout.folder)) await installNode(toolbox, layout, nodeBinary);
  const { bytes, digest } = await runnerScript();
  const [node, runner] = await runnerWords(layout, "init");
  const staged = await stage(toolbox, layout, bytes);
  await expectDone(toolbox, "installing the runner", '"$@"', node, "-e", PUBLISH, staged, runner, digest);
}

export async function initialise(toolbox: Toolbox, layout: Layout): Promise<void> {
  await expectDone(toolbox, "making its workspace", `"$@" && echo ${DONE}`, ...(await runnerWords(layout, "init")));
}

export async function uninstall(toolbox: Toolbox, layout: Layout): Promise<void> {
  const script = `folder=$1; shift; [ ! -f "$2" ] || "$@"; rm -rf -- "$folder" && echo ${DONE}`;
  await expectDone(toolbox, "removing the runner", script, layout.folder, ...(await runnerWords(layout, "remove")));
}

export async function readNodeBinary(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    throw new SandboxRefused("environment_invalid", `the environment's nodeBinary is unreadable: ${messageOf(error)}`);
  }
}

async function installNode(toolbox: Toolbox, layout: Layout, nodeBinary: string | undefined): Promise<void> {
  if (!nodeBinary) {
    const fix = 'add it to the image, or set "nodeBinary" in the environment to a Node binary to upload';
    throw new SandboxRefused("node_missing", `the sandbox has no Node ${MIN_NODE_MAJOR} or later on its PATH: ${fix}`);
  }
  if ((await toolbox.script(`[ -x "$1" ] && echo ${DONE}`, layout.node)).includes(DONE)) return;
  const bytes = await readNodeBinary(nodeBinary);
  const staged = await stage(toolbox, layout, bytes);
  const output = await toolbox.script(PUBLISH_NODE, staged, layout.node, sha256(bytes), `${bytes.length}`, PUBLISH);
  if (output.includes(DONE)) return;
  if (!output.includes(UNUSABLE)) throw unexpected(toolbox, "installing Node", output);
  const fix = `set "nodeBinary" to Node ${MIN_NODE_MAJOR} or later, built for the image's processor and C library`;
  throw new SandboxRefused("node_missing", `${nodeBinary} does not run in the sandbox: ${fix}`);
}

async function stage(toolbox: Toolbox, { folder }: Layout, bytes: Buffer): Promise<string> {
  const staged = `${folder}/upload-${randomUUID()}`;
  try {
    await toolbox.upload(staged, bytes);
    return staged;
  } catch (error) {
    await toolbox.script('rm -f -- "$1"', staged).catch(() => {});
    throw error;
  }
}

async function expectDone(toolbox: Toolbox, what: string, script: string, ...args: string[]): Promise<void> {
  const output = await toolbox.script(script, ...args);
  if (!output.split("\n").includes(DONE)) throw unexpected(toolbox, what, output);
}
