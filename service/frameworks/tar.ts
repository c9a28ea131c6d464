import { BLOCK, encodeHeader, NAME_FIELD_BYTES, padded } from "../files/archives/tar-header.js";

/** Something to put in the workspace. A file's `bytes` must come to its `size`. */
export type Upload = { path: string; mode: number } & (
  | { type: "file"; size: number; bytes(): Iterable<Uint8Array> | AsyncIterable<Uint8Array> }
  | { type: "link"; target: string }
  | { type: "folder" }
);

const FLAGS = { file: "0", link: "2", folder: "5" };
const NOTHING = Buffer.alloc(0);

export function fileUpload(path: string, bytes: Uint8Array, mode = 0o644): Upload {
  return { type: "file", path, mode, size: bytes.length, bytes: () => [bytes] };
}

export async function* tarOf(uploads: Upload[]): AsyncGenerator<Uint8Array> {
  const seconds = Math.floor(Date.now() / 1000);
  for (const upload of uploads) {
    const name = Buffer.from(upload.path);
    const target = upload.type === "link" ? Buffer.from(upload.target) : NOTHING;
    const size = upload.type === "file" ? upload.size : 0;
    yield* longName("L", name);
    yield* longName("K", target);
    yield encodeHeader({ flag: FLAGS[upload.type], name, target, mode: upload.mode, size, seconds });
    if (upload.type === "file") yield* upload.bytes();
    yield Buffer.alloc(padded(size) - size);
  }
  yield Buffer.alloc(2 * BLOCK);
}

/** GNU's header for a name that does not fit in the next one. */
function* longName(flag: "L" | "K", name: Buffer): Generator<Uint8Array> {
  if (name.length <= NAME_FIELD_BYTES) return;
  yield encodeHeader({
    flag,
    name: Buffer.from("././@LongLink"),
    target: NOTHING,
    mode: 0,
    size: name.length,
    seconds: 0,
  });
  yield Buffer.concat([name], padded(name.length));
}
