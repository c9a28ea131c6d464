import { parentPort, workerData } from "node:worker_threads";
import picomatch from "picomatch";

/** Longer lines, such as those of minified code, are cut to this much around the match. */
const MAX_TEXT_CHARACTERS = 500;
const LEAD_CHARACTERS = 100;

/** Whole lines of one file. */
export interface Piece {
  length: number;
  firstLine: number;
  /** Lines up to this one were on an earlier page. */
  afterLine: number;
}

export interface Hit {
  piece: number;
  line: number;
  text: string;
  truncated?: true;
}

export interface Jobs {
  paths: { request: { glob: string; paths: string[] }; reply: boolean[] };
  /** `bytes` are the pieces end to end. */
  lines: {
    request: { expression: RegExp; literal: boolean; bytes: Uint8Array; pieces: Piece[]; most: number };
    reply: Hit[];
  };
}

export type Job = { [Name in keyof Jobs]: Jobs[Name]["request"] & { job: Name } }[keyof Jobs];

/** Its one number is the path or piece that is being matched, for naming it if the thread is stopped. */
const progress: Int32Array = workerData;
const decoder = new TextDecoder();

function matchPaths({ glob, paths }: Jobs["paths"]["request"]): boolean[] {
  const negated = glob.startsWith("!");
  const given = glob.slice(negated ? 1 : 0).replace(/\/$/, "");
  const anchored = given.includes("/") ? given.replace(/^\.?\//, "") : `**/${given}`;
  // The library would read these as a regular expression does, but they are common in names, as in "app/(auth)".
  const escaped = anchored.replace(/(?<!\\)[()|"]/g, "\\$&");
  const options = { dot: true, noextglob: true, nonegate: true, posix: true, flags: "s", strictSlashes: true };
  const matches = picomatch(glob.endsWith("/") ? `${escaped}/**` : escaped, options);
  return paths.map((path, at) => {
    progress[0] = at;
    return matches(path) !== negated;
  });
}

function excerpt(line: string, matchAt: number): Pick<Hit, "text" | "truncated"> {
  if (line.length <= MAX_TEXT_CHARACTERS) return { text: line };
  const start = Math.max(matchAt - LEAD_CHARACTERS, 0);
  return { text: line.slice(start, start + MAX_TEXT_CHARACTERS).replace(/\p{Cs}/gu, ""), truncated: true };
}

function matchLines({ expression, literal, bytes, pieces, most }: Jobs["lines"]["request"]): Hit[] {
  const hits: Hit[] = [];
  let offset = 0;
  for (const [piece, { length, firstLine, afterLine }] of pieces.entries()) {
    progress[0] = piece;
    const text = decoder.decode(bytes.subarray(offset, offset + length));
    offset += length;
    if (literal && !expression.test(text)) continue;
    for (let line = firstLine, start = 0; start < text.length; line++) {
      const newline = text.indexOf("\n", start);
      const end = newline < 0 ? text.length : newline;
      const content = text.slice(start, text[end - 1] === "\r" ? end - 1 : end);
      start = end + 1;
      const matchAt = line > afterLine ? content.search(expression) : -1;
      if (matchAt >= 0 && hits.push({ piece, line, ...excerpt(content, matchAt) }) === most) return hits;
    }
  }
  return hits;
}

parentPort?.on("message", (job: Job) =>
  parentPort?.postMessage(job.job === "paths" ? matchPaths(job) : matchLines(job)),
);
