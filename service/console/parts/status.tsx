import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Problem } from "../../api/access.js";
import type { Operation } from "../../api/operation.js";
import { label } from "../words.js";
import { Text } from "./text.js";

export type Tone = "good" | "bad" | "warn" | "ask" | "busy" | "idle";

const RING = "M14.25 8a6.25 6.25 0 1 1-12.5 0 6.25 6.25 0 0 1 12.5 0";

/** Each tone has a shape of its own, so that none depends on its colour. */
const SHAPES = {
  good: "M3 8.5l3.2 3.2L13 4.8",
  bad: "M4 4l8 8M12 4l-8 8",
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  ask: "M8 1.5L14.5 8 8 14.5 1.5 8zM8 8v.01",
  busy: `${RING}M8 4.8V8l2.2 1.4`,
  idle: "M4 8h8",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.4 10.4L14 14",
  merge: "M4 2v12M4 4c0 4 3 5 9 5M10.5 6.5L13 9l-2.5 2.5",
  folder: "M1.75 3.5h4.5l1.5 1.75h6.5v7.5H1.75z",
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 1.75v3.5h3.5",
  link: "M2.5 12.5v-2a4 4 0 0 1 4-4h7M10.5 3.5l3 3-3 3",
};

const TONES = new Map(
  Object.entries({
    good: "completed succeeded available accepted approved added resolved",
    bad: "failed missing corrupt declined gone removed",
    warn: "held blocked stale unreachable opened",
    ask: "awaiting_approval",
    busy: "preparing running exporting cancelling creating releasing modified",
  }).flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone as Tone] as const)),
);

export function toneOf(state: string): Tone {
  return TONES.get(state) ?? "idle";
}

export function Icon({ shape }: { shape: keyof typeof SHAPES }): JSX.Element {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={SHAPES[shape]} />
    </svg>
  );
}

export function Badge({ state, tone = toneOf(state) }: { state: string; tone?: Tone }): JSX.Element {
  return (
    <span class={`badge ${tone}`}>
      <Icon shape={tone} />
      {label(state)}
    </span>
  );
}

export function StateBadge({
  operation: { state, blockedBy, cancelRequested, approval },
}: {
  operation: Operation;
}): JSX.Element {
  if (approval?.stale) return <Badge state="stale" />;
  if (state === "running" && cancelRequested) return <Badge state="cancelling" />;
  return <Badge state={blockedBy.length > 0 && state !== "awaiting_approval" ? "blocked" : state} />;
}

export function Cause({ failure }: { failure: { code: string; message: string } }): JSX.Element {
  return (
    <>
      <Text value={failure.message} />{" "}
      <span class="coded">
        (<code class="cause">{failure.code}</code>)
      </span>
    </>
  );
}

export function Notice({ tone, id, children }: { tone: Tone; id?: string; children: Child }): JSX.Element {
  return (
    <div class={`notice ${tone}`} id={id}>
      <Icon shape={tone} />
      <div>{children}</div>
    </div>
  );
}

export type Refusal = Pick<Problem, "status" | "code" | "detail">;

export function Refused({ problem }: { problem: Refusal }): JSX.Element {
  return (
    <div role="alert">
      <Notice tone="bad">
        <Cause failure={{ code: problem.code, message: problem.detail }} />
      </Notice>
    </div>
  );
}
