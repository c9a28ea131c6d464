import mime from "mime";
import parseRange from "range-parser";
import { HandoffError } from "../../common/errors.js";
import type { Content } from "../../exporters/content.js";
import { labelled } from "../../exporters/format/digest.js";
import type { Entry, FileEntry } from "../../exporters/format/tree.js";
import type { ByteRange } from "../../exporters/stores/store.js";
import type { Exchange } from "./exchange.js";

/** Gives a stored page or drawing an origin of its own, with no scripts, forms or requests. */
const CONFINEMENT = {
  "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'",
  "referrer-policy": "no-referrer",
};
/** With `nosniff`, no page of this origin can load a stored file as its script or style. */
const CODE_TYPES = /javascript|ecmascript|css|wasm/;

export async function sendFile(exchange: Exchange, content: Content, file: FileEntry): Promise<Response> {
  const etag = `"${labelled(file.digest)}"`;
  const headers = new Headers({ ...CONFINEMENT, etag, "cache-control": "private, no-cache" });
  const lists = (header: string): boolean => header.trim() === "*" || header.includes(etag);
  if (!lists(exchange.header("if-match") ?? "*")) {
    throw new HandoffError("precondition_failed", `the file is now ${labelled(file.digest)}`);
  }
  if (lists(exchange.header("if-none-match") ?? "")) return new Response(null, { status: 304, headers });

  const range = rangeOf(exchange, file.size, etag);
  headers.set("accept-ranges", "bytes");
  headers.set("content-type", mediaTypeOf(file.name));
  headers.set("content-disposition", disposition("inline", file.name));
  headers.set("content-length", String(range?.length ?? file.size));
  headers.set("repr-digest", `sha-256=:${Buffer.from(file.digest, "hex").toString("base64")}:`);
  if (range) headers.set("content-range", `bytes ${range.offset}-${range.offset + range.length - 1}/${file.size}`);
  return exchange.stream(() => content.readFile(file, range), { status: range ? 206 : 200, headers });
}

export async function sendArchive(
  exchange: Exchange,
  content: Content,
  root: Entry,
  { name, gzip, prefix }: { name: string; gzip: boolean; prefix?: string },
): Promise<Response> {
  const { archiveOf } = await import("../files/archives/archive.js");
  const headers = {
    ...CONFINEMENT,
    "content-type": gzip ? "application/gzip" : "application/x-tar",
    "content-disposition": disposition("attachment", `${name}.tar${gzip ? ".gz" : ""}`),
  };
  return exchange.stream(() => archiveOf(content, root, gzip, prefix), { headers });
}

/** Undefined for the whole file, which is also the answer to several ranges or a header that cannot be read. */
function rangeOf(exchange: Exchange, size: number, etag: string): ByteRange | undefined {
  const header = exchange.header("range");
  if (!header?.startsWith("bytes=") || (exchange.header("if-range") ?? etag) !== etag || size === 0) return undefined;
  // The parser refuses a suffix longer than the file, which HTTP defines as the whole of it.
  const suffix = /^bytes=-(\d+)$/.exec(header)?.[1];
  const ranges = parseRange(size, Number(suffix) > size ? "bytes=0-" : header, { combine: true });
  if (ranges === -1) {
    throw new HandoffError("range_not_satisfiable", `the file has ${size} bytes`, { details: { size } });
  }
  const [only, another] = ranges === -2 ? [] : ranges;
  return only && !another ? { offset: only.start, length: only.end - only.start + 1 } : undefined;
}

function mediaTypeOf(name: string): string {
  const known = mime.getType(name) ?? "application/octet-stream";
  const type = CODE_TYPES.test(known) ? "text/plain" : known;
  return type.startsWith("text/") ? `${type}; charset=utf-8` : type;
}

export function disposition(how: "inline" | "attachment", name: string): string {
  const encoded = encodeURIComponent(name).replace(/['()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);
  return `${how}; filename="${name.replace(/[^\w .,+=@()-]/g, "_")}"; filename*=UTF-8''${encoded}`;
}
