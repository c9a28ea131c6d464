import type { ArchiveEntry } from "./archive-entry.js";
import { ByteReader, invalidTar } from "./byte-reader.js";
import { type Compression, decompress } from "./decompress.js";
import { BLOCK, decodeHeader } from "./tar-header.js";
import { readTar } from "./tar-reader.js";

/** How each kind of body starts, in hex. */
const SIGNATURES: [RegExp, Compression | "zip"][] = [
  [/^1f8b/, "gzip"],
  [/^425a683[1-9]/, "bzip2"],
  [/^fd377a585a00/, "xz"],
  // `pzstd` starts with a frame that decoders skip.
  [/^(28b52ffd|5.2a4d18)/, "zstd"],
  // An entry, the end of an empty zip, or the mark of a zip that was to be split.
  [/^504b(0304|0506|0708|3030)/, "zip"],
];

/**
 * The entries of a zip, or of a tar that may be compressed, whatever the request calls it. It ends only after the
 * whole archive has proved intact. Throws `invalid_tar`.
 */
export async function* readArchive(body: AsyncIterable<Uint8Array>): AsyncGenerator<ArchiveEntry> {
  const reader = new ByteReader(body);
  try {
    const start = await reader.upTo(BLOCK);
    if (start.length === 0) throw invalidTar("the body is empty; send a tar or zip archive");
    // A tar starts with a file's name, which may look like a signature.
    const kind = decodeHeader(start) ? undefined : SIGNATURES.find(([mark]) => mark.test(start.toString("hex")))?.[1];
    const whole = reader.rest(start);
    if (kind === "zip") yield* (await import("./zip-reader.js")).readZip(whole);
    else yield* readTar(kind ? decompress(kind, whole) : whole, { endIsProved: kind !== undefined });
  } finally {
    await reader.close();
  }
}
