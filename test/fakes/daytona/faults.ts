import type { Fault } from "./index.js";
import { Refusal } from "./provider.js";

/** The proxy sends the request twice, and the caller gets the second answer. */
export function replayed(when: "together" | "in turn"): Fault {
  return async (_, proceed) => {
    const first = proceed().catch(() => undefined);
    if (when === "in turn") await first;
    return (await Promise.all([first, proceed()]))[1];
  };
}

/** Answers with an error and does nothing. */
export function refused(status: number, message = "injected", headers: Record<string, string> = {}): Fault {
  return async () => {
    throw new Refusal(status, message, headers);
  };
}

export function rateLimited(seconds: number): Fault {
  return refused(429, "Too many requests", { "Retry-After-sandbox-create": String(seconds) });
}

/** The request takes effect, then the connection resets. */
export const answerLost: Fault = async (_, proceed) => {
  await proceed();
  throw new Error("reset");
};

/** Only half of each uploaded file is written, and the answer is 200 all the same. */
export const partialUpload: Fault = (request, proceed) => {
  request.files = request.files.map(({ path, bytes }) => ({ path, bytes: bytes.subarray(0, bytes.length >> 1) }));
  return proceed();
};

/** Changes the body of a good answer. */
export function altered<Body>(change: (body: Body) => unknown): Fault {
  return async (_, proceed) => {
    const answer = await proceed();
    return { ...answer, body: change(answer.body as Body) };
  };
}
