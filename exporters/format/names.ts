import { isUtf8 } from "node:buffer";
import { HandoffError } from "../../common/errors.js";
import { MAX_NAME_BYTES, MAX_PATH_BYTES } from "./limits.js";

// Names are bytes. As text, a byte that is not part of valid UTF-8 becomes U+FFFD and two lowercase hex digits.
// A real U+FFFD is written as its three escaped bytes, which makes the mapping reversible.
const MARK = "\uFFFD";
const MARK_BYTES = Buffer.from(MARK);
const ESCAPE = /\uFFFD([0-9a-f]{2})/;
const NEEDS_CARE = /[\uFFFD\uD800-\uDFFF]/;

export function nameFromBytes(bytes: Buffer): string {
  const plain = bytes.toString();
  if (!plain.includes(MARK)) return plain;
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const character = [1, 2, 3, 4].map((width) => bytes.subarray(at, at + width)).find((part) => isUtf8(part));
    if (character && !character.equals(MARK_BYTES)) {
      text += character.toString();
      at += character.length;
    } else {
      text += MARK + bytes.toString("hex", at, ++at);
    }
  }
  return text;
}

export function nameToBytes(text: string): Buffer {
  if (!text.includes(MARK)) return Buffer.from(text);
  return Buffer.concat(text.split(ESCAPE).map((part, index) => Buffer.from(part, index % 2 ? "hex" : "utf8")));
}

/** The argument for `node:fs` that names an escaped `path` under the ordinary folder name `root`. */
export function diskPath(root: string, path: string): string | Buffer {
  if (path === "") return root;
  return path.includes(MARK) ? Buffer.concat([Buffer.from(`${root}/`), nameToBytes(path)]) : `${root}/${path}`;
}

export function byteLength(text: string): number {
  return text.includes(MARK) ? nameToBytes(text).length : Buffer.byteLength(text);
}

/** Whether this is the one spelling of its bytes. A second spelling could name one file twice. */
export function isCanonical(text: string): boolean {
  return !text.includes("\0") && (!NEEDS_CARE.test(text) || nameFromBytes(nameToBytes(text)) === text);
}

export function isValidName(name: string): boolean {
  if (name === "" || name === "." || name === ".." || name.includes("/")) return false;
  return isCanonical(name) && byteLength(name) <= MAX_NAME_BYTES;
}

/** Normalises a path inside a workspace; the root is "". Throws `invalid_path` if it could leave the workspace. */
export function parsePath(path: string): string {
  const refuse = (why: string): never => {
    throw new HandoffError("invalid_path", `${JSON.stringify(path.slice(0, 200))} ${why}`);
  };
  if (path.startsWith("/")) refuse("is absolute; paths are relative to the workspace");
  const names = path.split("/").filter((name) => name !== "" && name !== ".");
  if (names.includes("..")) refuse('contains "..", which could leave the workspace');
  if (!names.every(isValidName)) refuse(`has a name that is malformed or longer than ${MAX_NAME_BYTES} bytes`);
  const normal = names.join("/");
  if (byteLength(normal) > MAX_PATH_BYTES) refuse(`is longer than ${MAX_PATH_BYTES} bytes`);
  return normal;
}

export function joinPath(folder: string, name: string): string {
  return folder === "" || name === "" ? folder + name : `${folder}/${name}`;
}

export function splitPath(path: string): string[] {
  return path === "" ? [] : path.split("/");
}

/** Whether `path` is `folder` or lies under it. */
export function isWithin(path: string, folder: string): boolean {
  return folder === "" || path === folder || path.startsWith(`${folder}/`);
}

/** Like comparing name by name, so "a/z" precedes "a.b". */
export function comparePaths(a: string, b: string): number {
  const shared = Math.min(a.length, b.length);
  let at = 0;
  while (at < shared && a.charCodeAt(at) === b.charCodeAt(at)) at++;
  if (at === shared) return a.length - b.length;
  return a[at] === "/" ? -1 : b[at] === "/" ? 1 : a.charCodeAt(at) - b.charCodeAt(at);
}
