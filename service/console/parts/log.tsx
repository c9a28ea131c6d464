import type { JSX } from "hono/jsx/jsx-runtime";
import { withoutTerminalCodes } from "../../../common/terminal-codes.js";
import { logParts } from "../../../sandbox-adapters/runner/protocol.js";
import type { LogPage, Operation } from "../../api/operation.js";
import type { ProcessLogPage } from "../../api/process.js";
import type { HandoffClient } from "../../client/client.js";
import { attachment } from "../attachment.js";
import { href } from "../links.js";
import { query, type Routes } from "../visit.js";
import { Text } from "./text.js";

const STREAMS = ["stdout", "stderr"] as const;
const TAIL_CHARACTERS = 64 * 1024;
/** Pages hold a MiB. This ends a read that an action outruns. */
const MAX_PAGES = 80;
/** A page of text stops this far short of its end, at most, if that is inside a character. */
const UNFINISHED_BYTES = 3;

/** What has a log. It names both a part of the client and a part of the console's addresses. */
type Owner = "operations" | "processes";

type Stream = (typeof STREAMS)[number];

const GAPS = {
  earlier: "Earlier output is in the download.",
  dropped: "Some output is missing here: the log no longer has it.",
};

export interface Tail extends LogPage {
  /** Why text is missing before what a stream has here. */
  gaps: Partial<Record<Stream, keyof typeof GAPS>>;
}

export const UNREAD: Tail = { stdout: "", stderr: "", next: { stdout: 0, stderr: 0 }, done: false, gaps: {} };

/** The offset at which a running command's log stops growing. The runner keeps the rest of its room for the end. */
export function pauseOf({ request }: Operation): number | undefined {
  return request.kind === "exec" ? logParts(request.maxOutputBytes).head : undefined;
}

/** The end of what each stream has printed from `offsets` on. */
export async function tailOf(owner: HandoffClient[Owner], id: string, offsets = UNREAD.next): Promise<Tail> {
  const tail: Tail = { ...UNREAD, next: offsets, gaps: {} };
  for (let pages = 0; pages < MAX_PAGES && !tail.done; pages++) {
    const page: ProcessLogPage = await owner.logPage(id, tail.next);
    for (const stream of STREAMS) {
      const dropped = Boolean(page.skipped?.[stream]);
      const text = dropped ? page[stream] : tail[stream] + page[stream];
      if (dropped) tail.gaps[stream] = "dropped";
      if (text.length > TAIL_CHARACTERS) tail.gaps[stream] = "earlier";
      tail[stream] = text.slice(-TAIL_CHARACTERS).replace(/^\p{Cs}/u, "");
    }
    tail.next = page.next;
    tail.done = page.done;
    if (!page.stdout && !page.stderr) break;
  }
  return tail;
}

function Gap({ why }: { why?: keyof typeof GAPS }): JSX.Element | null {
  return why ? <span class="gap">{GAPS[why]}</span> : null;
}

/** The page's script asks `data-more` for this same markup, and appends what each stream holds. */
export function Log({ of, id, tail, pause }: { of: Owner; id: string; tail: Tail; pause?: number }): JSX.Element {
  // A process often prints for a terminal. The download has the exact bytes.
  const shown = (text: string): string => (of === "processes" ? withoutTerminalCodes(text) : text);
  const isPaused = (offset: number): boolean =>
    !tail.done && pause !== undefined && offset > 0 && offset <= pause && pause - offset <= UNFINISHED_BYTES;
  const more = tail.done ? undefined : href([of, id, "log"], { ...tail.next, pause });
  return (
    <div class="card flush" id="log" data-keep data-more={more}>
      {STREAMS.map((stream) => (
        <div class="stream">
          <div class="change-head">
            <h3>{stream}</h3>
            <a href={href([of, id, "log", stream])} aria-label={`Download ${stream}`}>
              Download
            </a>
          </div>

          <pre id={stream} tabindex={0}>
            <Gap why={tail.gaps[stream]} />
            {tail[stream] && <Text value={shown(tail[stream])} block />}
          </pre>
          <p class="omitted withheld" id={`${stream}-withheld`} hidden={!isPaused(tail.next[stream])}>
            <strong>The log has reached its limit.</strong> The last of what follows appears when the command ends.
          </p>
        </div>
      ))}
      <template id="earlier">
        <Gap why="earlier" />
      </template>
    </div>
  );
}

/** What `Log` links to: the rest of a log, and each whole stream. */
export function addLogRoutes(routes: Routes, of: Owner): void {
  routes.get(`/${of}/:id/log`, async (c) => {
    const id = c.req.param("id");
    const offsets = { stdout: Number(query(c, "stdout") ?? 0), stderr: Number(query(c, "stderr") ?? 0) };
    const pause = Number(query(c, "pause")) || undefined;
    return c.html(<Log of={of} id={id} pause={pause} tail={await tailOf(c.var.client[of], id, offsets)} />);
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
