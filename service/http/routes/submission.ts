import { z } from "zod";
import { type Operation, operation } from "../../api/operation.js";
import type { Role } from "../../api/requests.js";
import type { Exchange } from "../exchange.js";
import { validated } from "../input.js";
import { idempotencyKey, wait } from "../parameters.js";
import { type Call, type Route, route } from "../route.js";

type WaitingCall = Call<unknown, { wait: number }>;

export function idempotencyKeyOf(exchange: Exchange): string | undefined {
  const name = "Idempotency-Key";
  return validated(z.object({ [name]: idempotencyKey }), { [name]: exchange.header(name) }, "parameter")[name];
}

/** The operation once it has ended or needs a person, or as it is when `?wait` runs out. */
async function settled({ service, actor, exchange, query }: WaitingCall, made: Operation): Promise<Operation> {
  if (query.wait === 0) return made;
  return exchange.waitFor(query.wait, (waiting) => service.operations.get(actor, made.id, waiting));
}

export async function submitted(
  call: WaitingCall,
  { operation, created }: { operation: Operation; created: boolean },
): Promise<Response> {
  const headers = { location: `/v1/operations/${operation.id}` };
  return Response.json(await settled(call, operation), { status: created ? 201 : 200, headers });
}

/** `POST /operations/{id}/<verb>`, which answers with an operation and can wait for it. */
export function action<Body = undefined>(
  verb: string,
  row: {
    summary: string;
    access: readonly Role[];
    body?: z.ZodType<Body>;
    act(call: Call<{ id: string }, unknown, Body>): Promise<Operation>;
  },
): Route {
  const { act, ...described } = row;
  return route({
    ...described,
    method: "POST",
    path: `/v1/operations/{id}/${verb}` as "/v1/operations/{id}/",
    id: `${verb.replace(/-(.)/, (_, letter: string) => letter.toUpperCase())}Operation`,
    query: { wait: wait() },
    answer: operation,
    handle: async (call) => settled(call, await act(call)),
  });
}
