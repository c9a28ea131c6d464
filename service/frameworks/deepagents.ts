import { posix } from "node:path";
import { AsyncLocalStorageProviderSingleton } from "@langchain/core/singletons";
import { type StructuredToolInterface, tool } from "@langchain/core/tools";
import {
  BaseSandbox,
  type DeleteResult,
  type EditResult,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileInfo,
  type FileOperationError,
  type FileUploadResponse,
  type GlobResult,
  type GrepResult,
  type LsResult,
  normalizeReadPagination,
  type ReadRawResult,
  type ReadResult,
  type WriteResult,
} from "deepagents";
import { codeOf, HandoffError, hasCode, messageOf } from "../../common/errors.js";
import { labelled, sha256 } from "../../exporters/format/digest.js";
import { isWithin } from "../../exporters/format/names.js";
import type { Preview, PreviewRequest, TreeEntry } from "../client/index.js";
import { AgentTask, type BackendOptions } from "./agent-task.js";
import { absolute } from "./files.js";
import { commandNotes, processTools } from "./process-tools.js";
import { ToolCall } from "./tool-call.js";
import { withNotes } from "./words.js";

export type HandoffSandboxOptions = BackendOptions;

/** The framework keeps long results and old messages under these, and they too must outlast a sandbox. */
const FRAMEWORK_FOLDERS = ["/large_tool_results", "/conversation_history", "/blobs"];
const FRAMEWORK_HOME = ".deepagents";
const MOST_FOUND = 10_000;

const FILE_ERRORS: Record<string, FileOperationError> = {
  path_not_found: "file_not_found",
  not_a_file: "is_directory",
  target_exists: "is_directory",
  invalid_path: "invalid_path",
  invalid_state: "permission_denied",
  forbidden: "permission_denied",
};
/** The framework's prompts and its other backends use these words. */
const EDIT_ERRORS: Record<string, string> = {
  source_missing: "File not found",
  edit_not_found: "String not found",
  edit_ambiguous: "Multiple occurrences found; add context or set replace_all",
};

/** A backend for `createDeepAgent`, whose files are in a Handoff workspace. */
export class HandoffSandbox extends BaseSandbox {
  readonly id: string;
  /** For `createDeepAgent`'s `tools`: start, type into, read, stop and preview processes. */
  readonly processTools: StructuredToolInterface[];
  readonly #task: AgentTask;
  #closed = false;

  constructor(options: HandoffSandboxOptions) {
    super();
    this.#task = new AgentTask(options, runningCall);
    this.id = `${this.#task.workspace}/${this.#task.name}`;
    const { start, input, output, stop, preview } = processTools(this.#task);
    const named = {
      start_process: start,
      process_input: input,
      process_output: output,
      stop_process: stop,
      preview_port: preview,
    };
    this.processTools = Object.entries(named).map(([name, { description, schema, run }]) =>
      tool(run, { name, description, schema }),
    );
  }

  /** True until `close`, since a sandbox is made whenever one is needed. */
  get isRunning(): boolean {
    return !this.#closed;
  }

  /** Stops the processes that it started. The files stay. */
  async close(): Promise<void> {
    await this.#task.close();
    this.#closed = true;
  }

  /** An address for the server that listens on this port in the sandbox. */
  preview(port: number, request?: Omit<PreviewRequest, "port">): Promise<Preview> {
    return this.#task.preview(port, request);
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const ran = await this.#task.exec({ line: command });
    const logs = ran.operation.execution?.logs;
    const truncated = Boolean(logs?.stdout.truncated || logs?.stderr.truncated);
    return { output: withNotes(commandNotes(ran), ran.output), exitCode: ran.exitCode, truncated };
  }

  async uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    for (const [path, bytes] of files) {
      responses.push({ path, error: await this.#write(path, bytes).then(() => null, fileError) });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      const response = await this.#read(path).then(
        (content) => ({ path, content, error: null }),
        (error) => ({ path, content: null, error: fileError(error) }),
      );
      responses.push(response);
    }
    return responses;
  }

  override ls(path: string): Promise<LsResult> {
    return orError(async () => {
      const { items } = await this.#task.files.list(await this.#locate(path));
      return {
        files: items.map((entry) => infoOf(entry, absolute(entry.path) + (entry.type === "folder" ? "/" : ""))),
      };
    });
  }

  override readRaw(path: string): Promise<ReadRawResult> {
    return orError(async () => new OneFile(await this.#read(path)).readRaw(path));
  }

  override async read(path: string, firstLine = 0, lineCount = 500): Promise<ReadResult> {
    const { data, error } = await this.readRaw(path);
    if (!data || !("mimeType" in data)) return { error };
    const { content, mimeType } = data;
    if (typeof content !== "string") return { content, mimeType };
    const { offset, limit } = normalizeReadPagination(firstLine, lineCount);
    const lines = content === "" ? [] : content.split(/(?<=\n)/);
    const endLine = Math.min(offset + limit, lines.length);
    if (endLine <= offset) return { content: "", mimeType };
    const page = {
      totalLines: lines.length,
      startLine: offset + 1,
      endLine,
      nextOffset: endLine < lines.length ? endLine : undefined,
    };
    return { content: lines.slice(offset, endLine).join(""), mimeType, ...page };
  }

  override grep(
    pattern: string,
    path?: string | null,
    glob?: string | null,
    maxCount?: number | null,
  ): Promise<GrepResult> {
    return orError(async () => {
      const options = { glob: glob || undefined, most: maxCount ?? MOST_FOUND };
      const { items, truncated } = await this.#task.files.search(pattern, await this.#locate(path ?? "/"), options);
      return { matches: items.map(({ path, line, text }) => ({ path: absolute(path), line, text })), truncated };
    });
  }

  /** Like the framework's other sandboxes, it gives paths from the folder, and `*` stays in that folder. */
  override glob(pattern: string, path = "/"): Promise<GlobResult> {
    return orError(async () => {
      const folder = await this.#locate(path);
      const glob = `./${pattern.replace(/^(\/workspace\/|\.?\/)/, "")}`;
      const { items, truncated } = await this.#task.files.list(folder, { glob, most: MOST_FOUND });
      return { files: items.map((entry) => infoOf(entry, posix.relative(`/${folder}`, `/${entry.path}`))), truncated };
    });
  }

  override write(path: string, content: string): Promise<WriteResult> {
    return orError(async () => {
      const file = new OneFile();
      await file.write(path, content);
      await this.#write(path, file.bytes);
      return { path, filesUpdate: null };
    });
  }

  override edit(path: string, old: string, replacement: string, replaceAll = false): Promise<EditResult> {
    return orError(async () => {
      const { files } = this.#task;
      const inside = await this.#locate(path);
      if (old === "") {
        if ((await files.read(inside)).length > 0) return { error: "old_string may be empty only if the file is" };
        await files.change({ kind: "write", path: inside, content: replacement, ifDigest: labelled(sha256("")) });
        return { path, filesUpdate: null, occurrences: 1 };
      }
      const { baseVersion } = await files.edit(inside, old, replacement, replaceAll);
      if (!replaceAll) return { path, filesUpdate: null, occurrences: 1 };
      const before = String(await files.read(inside, baseVersion ?? undefined));
      const occurrences = (old.includes("\r") ? before : before.replaceAll("\r\n", "\n")).split(old).length - 1;
      return { path, filesUpdate: null, occurrences };
    });
  }

  override delete(path: string): Promise<DeleteResult> {
    return orError(async () => {
      await this.#task.files.change({ kind: "delete", path: await this.#locate(path), recursive: true });
      return { path, filesUpdate: null };
    });
  }

  /** The framework's tools look in "/" by default, which here means the workspace. */
  async #locate(given: string): Promise<string> {
    const path = posix.normalize(given);
    if (path === "/") return "";
    const isFrameworks = FRAMEWORK_FOLDERS.some((folder) => isWithin(path, folder));
    return this.#task.files.locate(isFrameworks ? FRAMEWORK_HOME + path : path);
  }

  async #read(path: string): Promise<Uint8Array> {
    return this.#task.files.read(await this.#locate(path));
  }

  async #write(path: string, bytes: Uint8Array): Promise<void> {
    await this.#task.files.write(await this.#locate(path), bytes);
  }
}

/** Turns a tool's content into bytes and back as the framework does. It does not export its table of file types. */
class OneFile extends BaseSandbox {
  readonly id = "one-file";

  constructor(public bytes: Uint8Array = new Uint8Array()) {
    super();
  }

  execute(): never {
    throw new HandoffError("invalid_request", "this version of deepagents reads or writes a file with a command");
  }

  uploadFiles(files: Array<[string, Uint8Array]>): FileUploadResponse[] {
    return files.map(([path, bytes]) => {
      this.bytes = bytes;
      return { path, error: null };
    });
  }

  downloadFiles(paths: string[]): FileDownloadResponse[] {
    return paths.map((path) => ({ path, content: this.bytes, error: null }));
  }
}

const calls = new WeakMap<object, ToolCall>();

/** LangChain runs each tool call as a step of its graph, and keeps that step's input in the async context. */
function runningCall(): ToolCall | undefined {
  const config = AsyncLocalStorageProviderSingleton.getRunnableConfig();
  const id: string | undefined = config?.configurable?.__pregel_scratchpad?.currentTaskInput?.lg_tool_call?.id;
  if (!id) return undefined;
  // The namespace names the graph's step, and is the same when a checkpoint is resumed.
  if (!calls.has(config)) calls.set(config, new ToolCall(id, config.metadata?.langgraph_checkpoint_ns));
  return calls.get(config);
}

function infoOf({ type, size, modifiedAt }: TreeEntry, path: string): FileInfo {
  return { path, is_dir: type === "folder", size, modified_at: modifiedAt };
}

/** Other faults are thrown, because the framework would take any of these for a fact about the file. */
function fileError(error: unknown): FileOperationError {
  const known = FILE_ERRORS[codeOf(error) ?? ""];
  if (!known) throw error;
  return known;
}

async function orError<Result>(work: () => Promise<Result>): Promise<Result | { error: string }> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof HandoffError) || hasCode(error, "service_unreachable")) throw error;
    const words = EDIT_ERRORS[error.code];
    return { error: words ? `${words}. ${messageOf(error)}` : messageOf(error) };
  }
}
