import { HandoffError } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import type { ImportFrom, VersionRef } from "../../api/requests.js";
import type { UploadOptions } from "../../client/files.js";
import { type Commands, option, versionRef } from "../define.js";
import { carryOut, conclude, environmentOption, type SubmitFlags, settle, submitOptions } from "../follow.js";
import { usageError } from "../status.js";
import { encoded, readWhole } from "../stdin.js";
import { note } from "../terminal.js";
import { type OutputFlags, outputOptions, outputsOf } from "./run.js";

interface FileFlags extends SubmitFlags {
  environment?: string;
  overwrite?: boolean;
}

interface ImportFlags extends UploadOptions {
  from?: ImportFrom;
  fromOperation?: ImportFrom;
  replace?: boolean;
  prefix?: string;
}

const overwriteOption = () => option("--overwrite", "replace what is already there");
const baseOption = () => option("--base-version <n>", "merge from this version instead of the head", versionRef);

export function addFileOperations(commands: Commands): void {
  commands.add<[string], FileFlags & { ifDigest?: string }>({
    usage: "write <path>",
    summary: "write one file from stdin, in the sandbox",
    examples: ["write notes.txt -w site < notes.txt", "write notes.txt -w site --if-digest sha256:… < notes.txt"],
    workspace: true,
    options: [
      overwriteOption(),
      option("--if-digest <digest>", "replace the file only if it still has this digest, from `handoff digest`"),
      environmentOption(),
      ...submitOptions(),
    ],
    async action(session, [path], flags) {
      const { ifDigest, overwrite, environment } = flags;
      if (process.stdin.isTTY) note(`Type the content of ${path} for ${session.workspace}, then Ctrl-D.`);
      const { content, encoding } = encoded(await readWhole(process.stdin, "write", "handoff upload"));
      return carryOut(session, { kind: "write", path, content, encoding, overwrite, ifDigest, environment }, flags);
    },
  });

  commands.add<[string], FileFlags & { old: string; new: string; all?: boolean; ifDigest?: string }>({
    usage: "edit <path>",
    summary: "replace text in one file, and keep every other byte",
    examples: ["edit config.js -w site --old 'port: 80' --new 'port: 8080'"],
    workspace: true,
    options: [
      option("--old <text>", "the text to find, which must be there exactly once").makeOptionMandatory(),
      option("--new <text>", "what takes its place").makeOptionMandatory(),
      option("--all", "replace it wherever it is"),
      option("--if-digest <digest>", "edit the file only if it still has this digest, from `handoff digest`"),
      environmentOption(),
      ...submitOptions(),
    ],
    action(session, [path], flags) {
      const { old, all, ifDigest, environment } = flags;
      return carryOut(
        session,
        { kind: "edit", path, edits: [{ old, new: flags.new, all }], ifDigest, environment },
        flags,
      );
    },
  });

  commands.add<[string | undefined], FileFlags>({
    usage: "patch [file]",
    summary: "apply a unified diff from stdin or a file, whole or not at all",
    examples: ["patch -w site < fix.diff"],
    workspace: true,
    options: [environmentOption(), ...submitOptions()],
    async action(session, [file = "-"], { environment, ...flags }) {
      if (file === "-" && process.stdin.isTTY) note(`Paste a patch for ${session.workspace}, then Ctrl-D.`);
      const { content, encoding } = encoded(await readWhole(await contentOf(file), "patch", "handoff push"));
      return carryOut(session, { kind: "patch", patch: content, encoding, environment }, flags);
    },
  });

  for (const kind of ["copy", "move"] as const) {
    commands.add<[string, string], FileFlags>({
      usage: `${kind} <source> <destination>`,
      summary: `${kind} a file or folder`,
      examples: [`${kind} draft.md posts/final.md -w site`],
      workspace: true,
      options: [overwriteOption(), environmentOption(), ...submitOptions()],
      action: (session, [source, destination], { overwrite, environment, ...flags }) =>
        carryOut(session, { kind, source, destination, overwrite, environment }, flags),
    });
  }

  commands.add<[string], FileFlags & { recursive?: boolean }>({
    usage: "delete <path>",
    summary: "delete a file or folder; earlier versions keep it",
    examples: ["delete build -w site --recursive"],
    workspace: true,
    options: [option("-r, --recursive", "also a folder that holds something"), environmentOption(), ...submitOptions()],
    action: (session, [path], { recursive, environment, ...flags }) =>
      carryOut(session, { kind: "delete", path, recursive, environment }, flags),
  });

  commands.add<[], SubmitFlags & OutputFlags>({
    usage: "checkpoint",
    summary: "store what an attached sandbox holds now",
    examples: ["checkpoint -w site --output report.pdf"],
    workspace: true,
    options: [...outputOptions(), ...submitOptions()],
    action: (session, _, flags) => carryOut(session, { kind: "checkpoint", outputs: outputsOf(flags) }, flags),
  });

  commands.add<[string], SubmitFlags & { baseVersion?: VersionRef }>({
    usage: "revert <version>",
    summary: "make a new version with an earlier one's content",
    examples: ["revert 3 -w site"],
    workspace: true,
    options: [baseOption(), ...submitOptions()],
    action: (session, [version], { baseVersion, ...flags }) =>
      carryOut(session, { kind: "revert", version: versionRef(version), baseVersion }, flags),
  });

  commands.add<[string, string], UploadOptions & { executable?: boolean }>({
    usage: "upload <file> <path>",
    summary: "stream one file of any size into the workspace (- for stdin)",
    examples: ["upload model.bin weights/model.bin -w site"],
    workspace: true,
    options: [overwriteOption(), option("--executable", "give it mode 755"), baseOption(), ...submitOptions()],
    async action(session, [file, path], options) {
      const { workspace } = session;
      const client = await session.workingClient();
      const submitted = await session.creating(workspace, async () =>
        client.files.upload(workspace, path, await contentOf(file), options),
      );
      return conclude(session, await settle(client, submitted));
    },
  });

  commands.add<[string?], ImportFlags>({
    usage: "import [archive]",
    summary: "import a zip or a tar: plain, gz, zst, xz or bz2 (- for stdin); or files from another workspace",
    examples: [
      "import release.tar.gz -w site --prefix vendor",
      "import --from lib@stable:dist -w site --prefix vendor/lib",
    ],
    workspace: true,
    options: [
      option("--from <source>", "WORKSPACE[@VERSION][:PATH], instead of an archive", workspaceSource),
      option("--from-operation <source>", "OP[:PATH]: what an operation left", operationSource),
      option("--prefix <path>", "put it under this folder"),
      option("--replace", "also remove what the import lacks"),
      overwriteOption(),
      baseOption(),
      ...submitOptions(),
    ],
    async action(session, [file], { replace, from, fromOperation, ...options }) {
      if ([file, from, fromOperation].filter((given) => given !== undefined).length !== 1) {
        throw usageError("give one of an archive, --from and --from-operation");
      }
      const mode = replace ? "replace" : "overlay";
      if (file === undefined) {
        const { prefix, overwrite, baseVersion } = options;
        return carryOut(
          session,
          { kind: "import", from: from ?? fromOperation, mode, prefix, overwrite, baseVersion },
          options,
        );
      }
      const { workspace } = session;
      const client = await session.workingClient();
      const submitted = await session.creating(workspace, async () =>
        client.files.importTar(workspace, await contentOf(file), { ...options, mode }),
      );
      return conclude(session, await settle(client, submitted));
    },
  });
}

/** Only the first colon divides, since a path may have more. */
function withPath(text: string): [tree: string, path: string] {
  const [tree = "", ...rest] = text.split(":");
  return [tree, rest.join(":") || "."];
}

function workspaceSource(text: string): ImportFrom {
  const [tree, path] = withPath(text);
  const [workspace = "", ...version] = tree.split("@");
  return { workspace, version: version.length > 0 ? versionRef(version.join("@")) : "head", path };
}

function operationSource(text: string): ImportFrom {
  const [operation, path] = withPath(text);
  return { operation, path };
}

async function contentOf(file: string): Promise<AsyncIterable<Uint8Array>> {
  if (file === "-") return process.stdin;
  const { open } = await import("node:fs/promises");
  const handle = await open(file);
  if ((await handle.stat()).isDirectory()) throw new HandoffError("invalid_path", `${file} is a folder; use push`);
  return handle.createReadStream({ highWaterMark: MIB });
}
