import { userInfo } from "node:os";
import { HandoffClient } from "../client/client.js";
import { createApp } from "../http/app.js";
import { type Actor, DEFAULT_TENANT, type Service } from "./service.js";

/** A client whose requests reach the HTTP API without a socket. */
export function inProcessClient(
  service: Service,
  who: Pick<Actor, "role" | "local"> & { name?: string },
): HandoffClient {
  const app = createApp(service, { actor: { ...who, tenant: DEFAULT_TENANT, name: who.name ?? userName() } });
  return new HandoffClient({
    url: "http://localhost",
    apiKey: "",
    home: service.context.settings.home,
    fetch: (url, init) => app.fetch(new Request(url, { ...init, body: uncopied(init.body) })),
    // Nothing here restarts by itself, so a fault is better reported than waited out.
    resendSeconds: 0,
  });
}

/** `Request` copies a body that is given as bytes, but passes on what a stream holds. */
function uncopied(body: RequestInit["body"]): RequestInit["body"] {
  if (!(body instanceof Uint8Array)) return body;
  return new ReadableStream({
    start(controller) {
      controller.enqueue(body);
      controller.close();
    },
  });
}

function userName(): string {
  try {
    return userInfo().username;
  } catch {
    // Containers often run as an id that has no name.
    return `uid-${process.getuid?.()}`;
  }
}
