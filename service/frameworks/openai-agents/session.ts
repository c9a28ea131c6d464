import { randomBytes } from "node:crypto";
import { posix } from "node:path";
import type { Editor, ToolOutputImage } from "@openai/agents";
import {
  type ExecCommandArgs,
  type ExposedPortEndpoint,
  type ListDirectoryArgs,
  Manifest,
  type MaterializeEntryArgs,
  type ReadFileArgs,
  type SandboxDirectoryEntry,
  type SandboxExecResult,
  SandboxExposedPortUnavailableError,
  type SandboxSession,
  type SandboxSessionState,
  SandboxWorkspaceReadNotFoundError,
  type ViewImageArgs,
  type WriteStdinArgs,
} from "@openai/agents/sandbox";
import mime from "mime";
import { HandoffError, hasCode, messageOf } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { Excerpt } from "../../mcp/excerpt.js";
import { AgentTask, type BackendOptions } from "../agent-task.js";
import { absolute } from "../files.js";
import { withNotes } from "../words.js";
import { editorOf } from "./editor.js";
import { materialize, unsupported } from "./manifest.js";
import { type Answer, type Offsets, sessionIdOf, Terminals } from "./terminals.js";

export interface HandoffSessionState extends SandboxSessionState {
  workspace: string;
  task: string;
  terminals: Offsets;
}

const DEFAULT_OUTPUT_TOKENS = 10_000;
const CHARACTERS_PER_TOKEN = 4;
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BYTES = 10 * MIB;
const ENTRY_TYPES = { file: "file", folder: "dir", link: "other" } as const;

export class HandoffSandboxSession implements SandboxSession<HandoffSessionState> {
  readonly state: HandoffSessionState;
  readonly #task: AgentTask;
  readonly #terminals: Terminals;

  constructor(state: HandoffSessionState, options: Partial<BackendOptions>) {
    this.state = state;
    this.#task = new AgentTask({ ...options, workspace: state.workspace, task: state.task });
    this.#terminals = new Terminals(this.#task, state.terminals);
  }

  supportsPty(): boolean {
    return true;
  }

  async exec(args: ExecCommandArgs): Promise<SandboxExecResult> {
    const started = Date.now();
    const { notes, output, stdout = output, stderr = "", exitCode, sessionId } = await this.#exec(args);
    const wallTimeSeconds = (Date.now() - started) / 1000;
    return {
      output: withNotes(notes, cut(output, args.maxOutputTokens)),
      stdout,
      stderr,
      exitCode,
      sessionId,
      wallTimeSeconds,
    };
  }

  async execCommand(args: ExecCommandArgs): Promise<string> {
    return textOf(await this.#exec(args), args.maxOutputTokens);
  }

  async writeStdin({ sessionId, chars = "", yieldTimeMs = 250, maxOutputTokens }: WriteStdinArgs): Promise<string> {
    return textOf(await this.#terminals.write(sessionId, chars, yieldTimeMs), maxOutputTokens);
  }

  createEditor(runAs?: string): Editor {
    refuse(runAs);
    return editorOf(this.#task);
  }

  async readFile({ path, runAs, maxBytes }: ReadFileArgs): Promise<Uint8Array> {
    const bytes = await this.#task.files.read(await this.#locate(path, runAs)).catch((error) => {
      throw hasCode(error, "path_not_found")
        ? new SandboxWorkspaceReadNotFoundError(messageOf(error), { path })
        : error;
    });
    return bytes.subarray(0, maxBytes);
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    if (!(await this.directoryExists(path, runAs))) {
      throw new SandboxWorkspaceReadNotFoundError(`the folder ${JSON.stringify(path)} was not found`, { path });
    }
    const { items } = await this.#task.files.list(await this.#locate(path));
    return items.map((entry) => ({
      name: posix.basename(entry.path),
      path: entry.path,
      type: ENTRY_TYPES[entry.type],
    }));
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#task.files.typeOf(await this.#locate(path, runAs))) !== undefined;
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    return (await this.#task.files.typeOf(await this.#locate(path, runAs))) === "folder";
  }

  /** The framework tells the refusals apart by their words. */
  async viewImage({ path, runAs }: ViewImageArgs): Promise<ToolOutputImage> {
    const data = await this.readFile({ path, runAs });
    const mediaType = mime.getType(path) ?? "";
    if (!IMAGE_TYPES.includes(mediaType)) throw new HandoffError("invalid_request", `${path} is not a supported image`);
    if (data.length > MAX_IMAGE_BYTES) throw new HandoffError("limit_exceeded", `${path} exceeds the 10 MB limit`);
    return { type: "image", image: { data: Uint8Array.from(data), mediaType } };
  }

  async applyManifest(manifest: Manifest, runAs?: string): Promise<void> {
    refuse(runAs);
    await materialize(this.#task, manifest, this.state.manifest);
  }

  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    await this.applyManifest(new Manifest({ entries: { [await this.#locate(path)]: entry } }), runAs);
  }

  /** The address is not kept in the state, because it is a credential and it expires. */
  async resolveExposedPort(port: number): Promise<ExposedPortEndpoint> {
    const { url, expiresAt } = await this.#task.preview(port).catch((error) => {
      throw hasCode(error, "port_not_listening")
        ? new SandboxExposedPortUnavailableError(messageOf(error), { port })
        : error;
    });
    const address = new URL(url);
    const tls = address.protocol === "https:";
    return { host: address.hostname, port: Number(address.port || (tls ? 443 : 80)), tls, url, expiresAt };
  }

  /** Stops the session's processes. The files stay. */
  close(): Promise<void> {
    return this.#task.close(Object.keys(this.state.terminals));
  }

  async #exec(args: ExecCommandArgs): Promise<Answer & { stdout?: string; stderr?: string }> {
    const { cmd, workdir = absolute(""), shell, tty, yieldTimeMs = 10_000, runAs } = args;
    const env = { ...(await this.state.manifest.resolveEnvironment()), ...this.state.environment };
    const line = { line: cmd, cwd: await this.#locate(workdir, runAs), shell, env };
    const madeUpName = `tty-${randomBytes(4).toString("hex")}`;
    const ran = await (tty ? this.#task.start(line, { madeUpName, tty }) : this.#task.exec(line));
    if (!ran.process) return ran;
    this.state.terminals[ran.process.id] ??= { stdout: 0, stderr: 0 };
    if (!tty) {
      const kept = `What it left running is session ${sessionIdOf(ran.process.id)}. With write_stdin, "" reads it and Ctrl-C stops it.`;
      return { ...ran, notes: [...ran.notes, kept] };
    }
    const answer = await this.#terminals.read(ran.process.id, yieldTimeMs);
    return { ...answer, notes: [...ran.notes, ...answer.notes] };
  }

  #locate(path: string, runAs?: string): Promise<string> {
    refuse(runAs);
    return this.#task.files.locate(path);
  }
}

function refuse(runAs: string | undefined): void {
  if (runAs) unsupported("runAs");
}

function cut(output: string, tokens: number = DEFAULT_OUTPUT_TOKENS): string {
  return String(new Excerpt(tokens * CHARACTERS_PER_TOKEN).add(output));
}

/** The framework's models, and its own capabilities, look for these lines. */
function textOf({ output, notes, exitCode, sessionId }: Answer, tokens?: number): string {
  const exited = typeof exitCode === "number" ? `Process exited with code ${exitCode}\n` : "";
  const state = sessionId === undefined ? exited : `Process running with session ID ${sessionId}\n`;
  return withNotes(notes, `${state}Output:\n${cut(output, tokens)}`);
}
