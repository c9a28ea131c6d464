import type { JSX } from "hono/jsx/jsx-runtime";
import { withoutTerminalCodes } from "../../../common/terminal-codes.js";
import type { LogPage } from "../../api/operation.js";
import type { HandoffClient } from "../../client/client.js";
import { attachment } from "../attachment.js";
import { href } from "../links.js";
import { query, type Routes } from "../visit.js";
import { Text } from "./text.js";

const STREAMS = ["stdout", "stderr"] as const;
const TAIL_CHARACTERS = 64 * 1024;
/** Pages hold a MiB. This ends a read that an action outruns. */
const MAX_PAGES = 80;

/** What has a log. It names both a part of the client and a part of the console's addresses. */
type Owner = "operations" | "processes";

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
export async function tailOf(owner: HandoffClient[Owner], id: string, offsets = UNREAD.next): Promise<Tail> {
  const tail = { ...UNREAD, next: offsets, cut: { ...UNREAD.cut } };
  for (let pages = 0; pages < MAX_PAGES && !tail.done; pages++) {
    const page = await owner.logPage(id, tail.next);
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
export function Log({ of, id, tail }: { of: Owner; id: string; tail: Tail }): JSX.Element {
  // A process often prints for a terminal. The download has the exact bytes.
  const shown = (text: string): string => (of === "processes" ? withoutTerminalCodes(text) : text);
  return (
    <div class="card flush" id="log" data-keep data-more={tail.done ? undefined : href([of, id, "log"], tail.next)}>
      {STREAMS.map((stream) => (
        <div class="stream">
          <div class="change-head">
            <h3>{stream}</h3>
            <a href={href([of, id, "log", stream])} aria-label={`Download ${stream}`}>
              Download
            </a>
          </div>

          <pre id={stream} tabindex={0}>
            {tail.cut[stream] && <span class="gap">Earlier output is in the download.</span>}
            {tail[stream] && <Text value={shown(tail[stream])} block />}
          </pre>
        </div>
      ))}
    </div>
  );
}

/** What `Log` links to: the rest of a log, and each whole stream. */
export function addLogRoutes(routes: Routes, of: Owner): void {
  routes.get(`/${of}/:id/log`, async (c) => {
    const id = c.req.param("id");
    const offsets = { stdout: Number(query(c, "stdout") ?? 0), stderr: Number(query(c, "stderr") ?? 0) };
    return c.html(<Log of={of} id={id} tail={await tailOf(c.var.client[of], id, offsets)} />);
  });

  routes.get(`/${of}/:id/log/:stream{(?:stdout|stderr)}`, async (c) => {
    const { id } = await c.var.client[of].get(c.req.param("id"));
    const wanted = c.req.param("stream");
    async function* printed(): AsyncGenerator<Uint8Array> {
      for await (const { stream, bytes } of c.var.client[of].logBytes(id)) if (stream === wanted) yield bytes;
    }
    return attachment(c, `${id}.${wanted}.log`, printed());
  });
}
