import type { JSX } from "hono/jsx/jsx-runtime";
import type { ConflictSides } from "../../api/merges.js";
import type { Choice } from "../../api/requests.js";

/** Twenty of these still fit a form. */
const EDITABLE_CHARACTERS = 16 * 1024;
/** A text area would change or hide these: controls, and a carriage return that ends no line. */
const UNEDITABLE = /[^\P{Cc}\t\n\r]|\p{Bidi_Control}|\r(?!\n)/u;

/** What a form said about one path. */
export interface Picked {
  value: string | undefined;
  /** The text area's content, with the line endings of the file that it started from. */
  typed: string | undefined;
}

export function pickedIn(form: Map<string, string>, field: string): Picked {
  // A browser sends every line break as CRLF.
  const typed = form.get(`${field}:text`)?.replace(/\r?\n/g, form.has(`${field}:crlf`) ? "\r\n" : "\n");
  return { value: form.get(field), typed };
}

export function choiceOf({ value, typed }: Picked): Choice | undefined {
  if (value === "content") return typed === undefined ? undefined : { content: typed };
  return value === "operation" || value === "head" || value === "lines" ? value : undefined;
}

function editable({ operation, head }: ConflictSides): string | undefined {
  if (operation?.entry.type === "folder" || head?.entry.type === "folder") return undefined;
  const text = (head ?? operation)?.text;
  if (text === undefined || text.length > EDITABLE_CHARACTERS || UNEDITABLE.test(text)) return undefined;
  return text.includes("\r\n") && /(?<!\r)\n/.test(text) ? undefined : text;
}

/** The choices that keep something of both sides. */
export function Combined(props: { field: string; sides: ConflictSides; picked?: Picked }): JSX.Element {
  const { field, sides, picked } = props;
  const text = editable(sides);
  const radio = (value: string, title: string): JSX.Element => (
    <div class="change-head">
      <label class="inline">
        <input type="radio" name={field} value={value} checked={picked?.value === value} />
        {title}
      </label>
    </div>
  );
  return (
    <>
      {sides.byLine && <div class="card flush side whole">{radio("lines", "Both, merged by line")}</div>}
      {text !== undefined && (
        <div class="card flush side whole">
          {radio("content", "Text that you type")}
          {text.includes("\r\n") && <input type="hidden" name={`${field}:crlf`} value="yes" />}
          <textarea name={`${field}:text`} rows={12} spellcheck={false} aria-label={`The content of ${sides.path}`}>
            {/* HTML drops a text area's first line break. */}
            {`\n${picked?.typed ?? text}`}
          </textarea>
        </div>
      )}
    </>
  );
}
