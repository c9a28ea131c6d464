import type { JSX } from "hono/jsx/jsx-runtime";
import type { LogPage } from "../../api/operation.js";
import type { HandoffClient } from "../../client/client.js";
import { href, operationHref } from "../links.js";
import { Text } from "./text.js";

const STREAMS = ["stdout", "stderr"] as const;
const TAIL_CHARACTERS = 64 * 1024;
/** Pages hold a MiB. This ends a read that an action outruns. */
const MAX_PAGES = 80;

export interface Tail extends LogPage {
  cut: Record<(typeof STREAMS)[number], boolean>;
}

export const UNREAD: Tail = {
  stdout: "",
  stderr: "",
  next: { stdout: 0, stderr: 0 },
  done: false,
  cut: { stdout: false, stderr: false },
};

/** The end of what each stream has printed from `offsets` on. */
export async function tailOf(client: HandoffClient, id: string, offsets = UNREAD.next): Promise<Tail> {
  const tail = { ...UNREAD, next: offsets, cut: { ...UNREAD.cut } };
  for (let pages = 0; pages < MAX_PAGES && !tail.done; pages++) {
    const page = await client.operations.logPage(id, tail.next);
    for (const stream of STREAMS) {
      const text = tail[stream] + page[stream];
      tail.cut[stream] ||= text.length > TAIL_CHARACTERS;
      tail[stream] = text.slice(-TAIL_CHARACTERS).replace(/^\p{Cs}/u, "");
    }
    tail.next = page.next;
    tail.done = page.done;
    if (!page.stdout && !page.stderr) break;
  }
  return tail;
}

/** The page's script asks `data-more` for this same markup, and appends what each stream holds. */
export function Log({ id, tail }: { id: string; tail: Tail }): JSX.Element {
  return (
    <div
      class="card flush"
      id="log"
      data-keep
      data-more={tail.done ? undefined : href(["operations", id, "log"], tail.next)}
    >
      {STREAMS.map((stream) => (
        <div class="stream">
          <div class="change-head">
            <h3>{stream}</h3>
            <a href={operationHref(id, "log", stream)} aria-label={`Download ${stream}`}>
              Download
            </a>
          </div>

          <pre id={stream} tabindex={0}>
            {tail.cut[stream] && <span class="gap">Earlier output is in the download.</span>}
            {tail[stream] && <Text value={tail[stream]} block />}
          </pre>
        </div>
      ))}
    </div>
  );
}
