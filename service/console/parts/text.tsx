import type { JSX } from "hono/jsx/jsx-runtime";
import { quote } from "shlex";
import type { Operation } from "../../api/operation.js";
import { relative, utc } from "../words.js";

/** Whatever draws nothing, passes for a space, or reorders its neighbours. U+FE0F only colours an emoji. */
const UNSEEN = String.raw`[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]`;
const UNSEEN_IN_LINE = new RegExp(String.raw`((?:(?![ \ufe0f])${UNSEEN}){1,200})`, "u");
const UNSEEN_IN_BLOCK = new RegExp(String.raw`((?:(?![ \ufe0f\t\n])${UNSEEN}){1,200})`, "u");
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e" };
const BRIEF_CHARACTERS = 120;

function spelled(run: string): string {
  return [...run].map((mark) => NAMED[mark] ?? `\\u{${mark.codePointAt(0)?.toString(16)}}`).join("");
}

/** For where markup cannot go, such as a title. */
export function plain(text: string): string {
  return text.replace(new RegExp(UNSEEN_IN_LINE, "gu"), spelled);
}

/** Anything a user or an action wrote. The marks are styled, so they differ from a typed backslash. */
export function Text({ value, block }: { value: string; block?: boolean }): JSX.Element {
  const parts = value.split(block ? UNSEEN_IN_BLOCK : UNSEEN_IN_LINE);
  const shown = parts.map((part, at) => (at % 2 ? <span class="mark">{spelled(part)}</span> : part));
  return <bdi dir="ltr">{shown}</bdi>;
}

export function Code({ value }: { value: string }): JSX.Element {
  return (
    <code class="literal">
      <Text value={value} />
    </code>
  );
}

/** Each word is quoted as a shell needs it, and boxed, so that where one ends is never in doubt. */
export function Words({ words, brief }: { words: string[]; brief?: boolean }): JSX.Element {
  const shown: JSX.Element[] = [];
  let room = brief ? BRIEF_CHARACTERS : Number.POSITIVE_INFINITY;
  for (const word of words) {
    if (room <= 0) break;
    // Cut after quoting, so that a word which is cut does not look closed.
    const quoted = quote(word);
    const lines = brief ? [quoted.slice(0, room).replace(/\p{Cs}$/u, "")] : quoted.split(/(?<=\n)/);
    shown.push(
      <>
        {shown.length > 0 && " "}
        <span class="word">{lines.map((line, at) => [at > 0 && <br />, <Text value={line} />])}</span>
      </>,
    );
    room -= quoted.length + 1;
  }
  const cut = room < -1 || shown.length < words.length;
  return (
    <code class="words">
      {shown}
      {cut && <span class="mark">…</span>}
    </code>
  );
}

/** The kind is set apart, so that a program named `delete` cannot pass for that kind. */
export function Request({ of, brief }: { of: Operation; brief?: boolean }): JSX.Element {
  return (
    <span class="request">
      <span class="kind">{of.request.kind}</span> <Words words={of.operands} brief={brief} />
    </span>
  );
}

export function Digest({ value, whole }: { value: string; whole?: boolean }): JSX.Element {
  return (
    <code class="digest" title={value}>
      {whole ? value : `${value.slice(0, 19)}…`}
    </code>
  );
}

export function Time({ at }: { at: string }): JSX.Element {
  return (
    <time datetime={at} title={utc(at)}>
      {relative(at)}
    </time>
  );
}
