import { HandoffClient } from "../../../service/client/index.js";
import { createApp } from "../../../service/http/app.js";
import { tempFolder, UNISOLATED } from "../../support/cli.js";
import { startService } from "../../support/service.js";

/** Stands between the client and the service. */
export type Wire = (request: Request, proceed: () => Promise<Response>) => Promise<Response>;

/** The client under test. `test/python` puts its own here, so one set of cases holds for both languages. */
export const subject = {
  language: "TypeScript",
  connect: (fetch: (request: Request) => Promise<Response>, home: string) =>
    new HandoffClient({ url: "http://localhost", fetch: (url, init) => fetch(new Request(url, init)), home }),
};

/** A real service and a client of it. Setting `world.wire` injects faults and pause points. */
export async function startWorld() {
  const { service, operator, home } = await startService({ config: UNISOLATED });
  const app = createApp(service, { actor: operator });
  const world = {
    service,
    home,
    wire: undefined as Wire | undefined,
    clientWith(clientHome: string) {
      const fetch = (request: Request) => {
        const proceed = async () => app.fetch(request);
        return world.wire ? world.wire(request, proceed) : proceed();
      };
      return subject.connect(fetch, clientHome);
    },
  };
  const client = world.clientWith(tempFolder());
  return Object.assign(world, {
    client,
    approver: new HandoffClient({
      url: "http://localhost",
      fetch: (url, init) =>
        createApp(service, { actor: { ...operator, name: "second" } }).fetch(new Request(url, init)),
    }),
    /** Changes the head of workspace `w`, as somebody else would. */
    async put(path: string, content: string) {
      return client.operations.wait((await client.files.upload("w", path, content, { overwrite: true })).id);
    },
    sh: (script: string) => client.run("w", { kind: "exec", command: ["sh", "-c", script] }),
    /** The text of every file at the head of `w`. */
    async head() {
      const files: Record<string, string> = {};
      for await (const { type, path } of client.files.list({ workspace: "w" }, { recursive: true })) {
        if (type === "file") files[path] = String(await client.files.read({ workspace: "w" }, path));
      }
      return files;
    },
  });
}

/** Applies a fault to the next `times` requests whose path matches. */
export function onRoute(path: RegExp, fault: Wire, times = 1): Wire & { left(): number } {
  const wire: Wire = (request, proceed) => {
    if (times === 0 || !path.test(new URL(request.url).pathname)) return proceed();
    times--;
    return fault(request, proceed);
  };
  return Object.assign(wire, { left: () => times });
}

export const loseAnswer: Wire = async (_, proceed) => {
  await proceed();
  throw new TypeError("fetch failed");
};

export const flipByte: Wire = async (_, proceed) => {
  const response = await proceed();
  const bytes = Buffer.from(await response.arrayBuffer());
  bytes[bytes.length >> 1] ^= 1;
  return new Response(bytes, response);
};
