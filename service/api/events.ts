import { z } from "zod";
import { availability, errorCode, execution, operationState, resolutionAction, review, time } from "./operation.js";
import { digest } from "./requests.js";

const ofOperation = { task: z.string(), kind: z.string(), state: operationState, code: errorCode.optional() };
const ofHold = { kind: z.string(), digest };
const by = z.string();
/** Events that a release before format 2 wrote lack these. */
const result = z.object({
  version: z.int(),
  treeDigest: digest,
  outputs: z.array(execution.shape.outputs.element.omit({ fresh: true })),
});

/** A later release may add to any event's data. */
function events<const Type extends string, Data extends z.ZodRawShape>(types: readonly Type[], data: Data) {
  const subject = { workspace: z.string().nullable(), operation: z.string().nullable() };
  return z.object({ cursor: z.string(), type: z.enum(types), at: time, ...subject, data: z.looseObject(data) });
}

/** Every type of event, with its data. */
export const event = z
  .discriminatedUnion("type", [
    events(
      operationState.exclude(["completed"]).options.map((state) => `operation.${state}` as const),
      ofOperation,
    ),
    events(["operation.completed"], { ...ofOperation, ...result.partial().shape }),
    events(["operation.approved"], { ...ofOperation, by, digest }),
    events(["operation.cancelling"], { ...ofOperation, by }),
    events(["operation.checked"], { ...ofOperation, status: availability.shape.status }),
    events(["operation.reviewed"], { ...ofOperation, by, verdict: review.shape.verdict }),
    events(["hold.opened"], { ...ofHold, task: z.string(), code: errorCode }),
    events(["hold.resolved"], { ...ofHold, action: resolutionAction, by, successor: z.string().nullable() }),
    events(["process.started", "process.exited", "process.stopped", "process.lost"], {
      process: z.string(),
      name: z.string(),
      task: z.string(),
    }),
    events(["version.created"], { version: z.int() }),
    events(["tag.created", "tag.moved", "tag.deleted"], {
      tag: z.string(),
      version: z.int(),
      movedFrom: z.int().nullable(),
      by,
    }),
    events(["workspace.created", "workspace.updated", "workspace.deleted"], {}),
    events(
      [
        "sandbox.created",
        "sandbox.attached",
        "sandbox.drifted",
        "sandbox.carried",
        "sandbox.released",
        "sandbox.gone",
        "sandbox.detached",
      ],
      { sandbox: z.string(), task: z.string(), environment: z.string() },
    ),
  ])
  .meta({ id: "Event" });

export const eventType = z.enum(event.options.flatMap(({ shape }) => shape.type.options));

export type Event = z.output<typeof event>;
export type EventType = Event["type"];
/** What an event says, apart from when it happened and to what. */
export type EventContent<Each = Event> = Each extends Event ? Pick<Each, "type" | "data"> : never;
