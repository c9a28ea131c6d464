import { labelled, sha256 } from "../../exporters/format/digest.js";
import { parsePath } from "../../exporters/format/names.js";
import { hasEnded, type Operation } from "../client/index.js";

export function digestOf(bytes: Uint8Array): string {
  return labelled(sha256(bytes));
}

/** What this client last saw of each file, so that it does not overwrite a change that it never read. */
export class KnownFiles {
  /** Null: it saw that there was no such file. */
  readonly #digests = new Map<string, string | null>();
  readonly #openChanges = new Set<string>();

  get(workspace: string, path: string): string | null | undefined {
    return this.#digests.get(keyOf(workspace, path));
  }

  set(workspace: string, path: string, digest: string | null): void {
    this.#digests.set(keyOf(workspace, path), digest);
  }

  /** Marks an operation as this client's own. */
  submitted({ id, request }: Operation): void {
    if (["write", "edit", "patch"].includes(request.kind)) this.#openChanges.add(id);
  }

  /** A change counts once it has completed, which may be found only by a later call. */
  observed(operation: Operation): void {
    const { id, workspace, request, state, binding } = operation;
    if (!hasEnded(operation) || !this.#openChanges.delete(id) || state !== "completed") return;
    if (request.kind === "write")
      this.set(workspace, request.path, digestOf(Buffer.from(request.content, request.encoding)));
    for (const { path, digest, result } of binding?.targets ?? []) {
      // Editing part of a file does not show the agent what someone else has done to the rest.
      const sawAll = digest === null || result === null || this.get(workspace, path) === digest;
      if (result !== undefined && sawAll) this.set(workspace, path, result);
    }
  }
}

function keyOf(workspace: string, path: string): string {
  return `${workspace}/${parsePath(path)}`;
}
