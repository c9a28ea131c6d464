import { isUtf8 } from "node:buffer";
import { posix } from "node:path";
import { HandoffError, hasCode } from "../../common/errors.js";
import { MIB } from "../../exporters/format/limits.js";
import { parsePath } from "../../exporters/format/names.js";
import { isAlive } from "../api/states.js";
import { ifFound } from "../client/errors.js";
import {
  type HandoffClient,
  hasEnded,
  type Listing,
  type Match,
  type Operation,
  type OperationInput,
  type Process,
  type TreeEntry,
} from "../client/index.js";
import { pathIn } from "../mcp/paths.js";
import { fileUpload, tarOf, type Upload } from "./tar.js";
import type { Turns } from "./turns.js";
import { completed } from "./words.js";

/** Where every framework expects the workspace, whatever the sandbox calls it. */
export const ROOT = "/workspace";
/** Frameworks take a file whole, in memory. */
const MAX_READ_BYTES = 64 * MIB;
/** What still fits in a `write` as base64. */
const MAX_WRITE_BYTES = 8 * MIB;

export interface Found<Item> {
  items: Item[];
  truncated: boolean;
}

export type InSandbox = Extract<OperationInput, { kind: "exec" | "start" | "write" | "edit" | "patch" | "delete" }>;

interface Task {
  client: HandoffClient;
  workspace: string;
  name: string;
  turns: Turns;
  inSandbox(request: InSandbox): OperationInput;
  processes(): Promise<Process[]>;
}

export function absolute(path: string): string {
  return posix.join(ROOT, path);
}

/** The workspace's stored files. Paths are relative to it, with "" for its root, as `locate` gives them. */
export class StoredFiles {
  constructor(private readonly task: Task) {}

  async locate(given: string): Promise<string> {
    const { client, workspace } = this.task;
    const path = posix.normalize(given);
    const inside = (await ifFound(pathIn(client, workspace, path))) ?? path;
    if (!/^(\/|\.\.(\/|$))/.test(inside)) return parsePath(inside);
    const message = `${JSON.stringify(given)} is outside the workspace; use a path under ${ROOT}, or a command`;
    throw new HandoffError("invalid_path", message);
  }

  async typeOf(path: string): Promise<TreeEntry["type"] | undefined> {
    await this.#catchUp();
    return (await this.#entry(path))?.type;
  }

  async read(path: string, version?: number): Promise<Buffer> {
    if (version === undefined) await this.#catchUp();
    const { client, workspace } = this.task;
    const entry = await this.#entry(path, version);
    const name = JSON.stringify(absolute(path));
    if (!entry) {
      const message = `${name} was not found among the stored files; only a command reaches an excluded or carried one`;
      throw new HandoffError("path_not_found", message);
    }
    if (entry.type === "folder") throw new HandoffError("not_a_file", `${name} is not a file, but a folder`);
    if (entry.size > MAX_READ_BYTES) {
      throw new HandoffError(
        "limit_exceeded",
        `${name} has over ${MAX_READ_BYTES / MIB} MiB; read part of it with a command`,
      );
    }
    return client.files.read({ workspace, version }, path);
  }

  /** What a folder holds or, with `glob`, what matches at any depth. A missing folder holds nothing. */
  list(path: string, { glob, most = Infinity }: { glob?: string; most?: number } = {}): Promise<Found<TreeEntry>> {
    const { client, workspace } = this.task;
    return this.#take(most, () => client.files.list({ workspace }, { path: path || ".", glob }));
  }

  search(
    pattern: string,
    path: string,
    { most, ...options }: { glob?: string; regex?: boolean; most: number },
  ): Promise<Found<Match>> {
    const { client, workspace } = this.task;
    return this.#take(most, () => client.files.search({ workspace }, pattern, { ...options, path: path || "." }));
  }

  async write(path: string, bytes: Uint8Array, { overwrite = true } = {}): Promise<Operation> {
    if (bytes.length > MAX_WRITE_BYTES && overwrite) return this.upload([fileUpload(path, bytes)]);
    const encoding = isUtf8(bytes) && !bytes.includes(0) ? "utf8" : "base64";
    const content = Buffer.from(bytes).toString(encoding);
    return this.change({ kind: "write", path, content, encoding, overwrite });
  }

  async edit(path: string, old: string, replacement: string, all: boolean): Promise<Operation> {
    await this.#catchUp();
    return this.change({ kind: "edit", path, edits: [{ old, new: replacement, all }] });
  }

  async change(request: InSandbox): Promise<Operation> {
    return completed(await this.task.turns.run(this.task.inSandbox(request)));
  }

  /** Puts any number of files in place as one import, which needs no sandbox. */
  async upload(uploads: Upload[]): Promise<Operation> {
    const { client, workspace, name: task, turns } = this.task;
    await this.#catchUp();
    // An import would put a file in the place of a whole folder.
    for (const { path, type } of uploads) {
      if (type !== "folder" && (await this.#entry(path))?.type === "folder") {
        throw new HandoffError("not_a_file", `${JSON.stringify(absolute(path))} is not a file, but a folder`);
      }
    }
    const { id } = await client.files.importTar(workspace, tarOf(uploads), { task, overwrite: true });
    return completed(await turns.settle(id));
  }

  async #entry(path: string, version?: number): Promise<Pick<TreeEntry, "type" | "size"> | undefined> {
    if (path === "") return { type: "folder", size: 0 };
    const { client, workspace } = this.task;
    const page = await ifFound(Promise.resolve(client.files.list({ workspace, version }, { path, limit: 1 })));
    if (!page) return undefined;
    return page.items[0]?.path === path ? page.items[0] : { type: "folder", size: 0 };
  }

  async #take<Item>(most: number, listing: () => Listing<Item>): Promise<Found<Item>> {
    await this.#catchUp();
    const items: Item[] = [];
    try {
      for await (const item of listing()) {
        if (items.length >= most) return { items, truncated: true };
        items.push(item);
      }
    } catch (error) {
      if (!hasCode(error, "path_not_found", "workspace_not_found")) throw error;
    }
    return { items, truncated: false };
  }

  /** Stores what the task's processes have written since its last turn, so that a read sees what a command would. */
  async #catchUp(): Promise<void> {
    const { turns, client, workspace, name: task } = this.task;
    const processes = await this.task.processes();
    if (processes.length === 0) return;
    const [last] = await turns.recent(1);
    // A read queues behind no other work than the checkpoint that the service makes when a process ends.
    if (!last) return;
    const { operation } =
      !hasEnded(last) && last.request.kind === "checkpoint" ? await turns.settle(last.id) : { operation: last };
    if (!hasEnded(operation)) return;
    if (!processes.some((process) => isAlive(process) || (process.endedAt ?? "") >= last.createdAt)) return;
    await turns.settle((await client.operations.submit(workspace, { kind: "checkpoint", task })).id);
  }
}
