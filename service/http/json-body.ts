import { printParseErrorCode, visit } from "jsonc-parser";
import { HandoffError } from "../../common/errors.js";

/** Validation reports on each value, so their number is bounded as well as their bytes. */
const MAX_VALUES = 200_000;
const MAX_DEPTH = 32;

/** An empty body is `{}`. The content type is not consulted: `curl -d` labels JSON as a form. */
export function parseJson(bytes: Buffer): unknown {
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new HandoffError("invalid_json", "the body is not UTF-8; save it in that encoding");
  }
  if (text.trim() === "") return {};
  assertPlain(text);
  return JSON.parse(text);
}

/** Refuses, before building anything, what is malformed, too large, or would be dropped in silence. */
function assertPlain(text: string): void {
  const refuse = (line: number, why: string): never => {
    throw new HandoffError("invalid_json", `line ${line + 1} of the body: ${why}`);
  };
  const open: Set<string>[] = [];
  let values = 0;
  const count = (): void => {
    if (++values <= MAX_VALUES && open.length <= MAX_DEPTH) return;
    throw new HandoffError("limit_exceeded", `a request holds at most ${MAX_VALUES} JSON values, ${MAX_DEPTH} deep`);
  };
  const enter = (): void => {
    open.push(new Set());
    count();
  };
  const leave = (): void => void open.pop();
  visit(
    text,
    {
      onObjectBegin: enter,
      onArrayBegin: enter,
      onObjectEnd: leave,
      onArrayEnd: leave,
      onLiteralValue: count,
      onObjectProperty(name, _offset, _length, line) {
        if (name === "__proto__") refuse(line, '"__proto__" cannot be a name');
        if (open.at(-1)?.has(name)) refuse(line, `${JSON.stringify(name.slice(0, 200))} appears twice`);
        open.at(-1)?.add(name);
      },
      onError: (error, _offset, _length, line, column) =>
        refuse(line, `not JSON at column ${column + 1} (${printParseErrorCode(error)})`),
    },
    { disallowComments: true },
  );
}
