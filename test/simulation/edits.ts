import assert from "node:assert/strict";
import { createTwoFilesPatch } from "diff";
import type { Files } from "./provider.js";

/** Makes edits and patches, and works out apart from the service what each must leave. */
export class Edits {
  readonly #meant = new Map<string, { path: string; old: string; text: string; added: Files }>();

  edit(path: string, old: string, text: string): object {
    const edits = [{ old, new: text }];
    this.#meant.set(text, { path, old, text, added: {} });
    return { kind: "edit", path, edits };
  }

  /** It also adds a file, so that half a patch would show. */
  patch(path: string, old: string, text: string, word: string): object {
    const added = `patched-${word}`;
    const patch =
      createTwoFilesPatch("/dev/null", `b/${added}`, "", `${word}\n`) +
      createTwoFilesPatch(`a/${path}`, `b/${path}`, old, text);
    this.#meant.set(patch, { path, old, text, added: { [added]: `${word}\n` } });
    return { kind: "patch", patch };
  }

  /** Undefined for a request that was not made here. */
  appliedTo(base: Files, request): Files | undefined {
    const meant = this.#meant.get(request.patch ?? request.edits?.[0].new);
    if (!meant) return undefined;
    const { path, old, text, added } = meant;
    assert.ok(base[path]?.includes(old), `P6: a ${request.kind} changed ${path}, which lacks its text`);
    return { ...base, ...added, [path]: base[path].replace(old, text) };
  }
}
