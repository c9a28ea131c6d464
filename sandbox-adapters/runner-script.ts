import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { type Digest, sha256 } from "../exporters/format/digest.js";

export interface RunnerScript {
  bytes: Buffer;
  /** Upload it under this name, so that sandboxes of an older release get the new runner. */
  digest: Digest;
}

let script: RunnerScript | undefined;

/** Where the bundled runner is on this machine. */
export function runnerPath(): string {
  return createRequire(import.meta.url).resolve("#runner");
}

/** The bundled runner, for adapters that upload it. */
export async function runnerScript(): Promise<RunnerScript> {
  if (!script) {
    const bytes = await readFile(runnerPath());
    script = { bytes, digest: sha256(bytes) };
  }
  return script;
}
