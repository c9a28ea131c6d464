import type { JSX } from "hono/jsx/jsx-runtime";
import type { Event } from "../../api/events.js";
import { label, utc } from "../words.js";
import { Icon, toneOf } from "./status.js";
import { Text } from "./text.js";

function detailOf({ type, data }: Event): string {
  const { kind, action, status, verdict, version, code, by } = data;
  const facts = [
    type === "hold.opened" && kind,
    action,
    status,
    verdict,
    version !== undefined && `v${version}`,
    code !== data.state && !status && !verdict && code,
    by && `by ${by}`,
  ];
  return [...new Set(facts.filter(Boolean))].join(" · ");
}

export function Timeline({ events }: { events: Event[] }): JSX.Element {
  if (events.length === 0) return <p class="card blank">The feed no longer has its events.</p>;
  return (
    <ol class="card timeline">
      {events.map((event, at) => {
        const [subject, what = ""] = event.type.split(".");
        const tone = toneOf(what);
        const sameDay = events[at - 1]?.at.slice(0, 10) === event.at.slice(0, 10);
        return (
          <li id={`event-${event.cursor}`}>
            <span class={`dot ${tone}`}>
              <Icon shape={tone} />
            </span>
            <div>
              <strong>{label(subject === "operation" ? what : `${subject} ${what}`)}</strong>
              <div class="quiet">
                <Text value={detailOf(event)} />
              </div>
            </div>
            <time datetime={event.at} title={utc(event.at)}>
              {sameDay ? event.at.slice(11, 19) : utc(event.at)}
            </time>
          </li>
        );
      })}
    </ol>
  );
}
