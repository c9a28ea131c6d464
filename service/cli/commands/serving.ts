import { type Commands, option, port, positiveInteger } from "../define.js";
import { usageError } from "../status.js";
import { note } from "../terminal.js";

const DEFAULT_PORT = 8080;

const hostOption = () => option("--host <address>", "the address to listen on").default("127.0.0.1");
const concurrencyOption = () => option("--concurrency <n>", "steps that the worker takes at once", positiveInteger);

export function addServing(commands: Commands): void {
  commands.add<[], { host: string; port: number; worker: boolean; concurrency?: number }>({
    usage: "serve",
    summary: "serve the HTTP API and the console, with a worker",
    examples: ["serve --port 8080", "serve --host 0.0.0.0 --no-worker"],
    options: [
      option("--port <port>", "the port, or 0 for any free one", port).default(DEFAULT_PORT),
      hostOption(),
      option("--no-worker", "leave the work to `handoff worker` processes"),
      concurrencyOption(),
    ],
    async action(session, _, { host, port, worker, concurrency }) {
      const [{ serve }, service] = await Promise.all([
        import("../../http/serve.js"),
        session.service({ daemon: true }),
      ]);
      const { url, firstKey, close } = await serve(service, { host, port });
      const signalled = session.untilSignalled();
      if (worker) await service.startWorker({ concurrency });
      await session.print({ url, key: firstKey ?? null }, () => [
        `Handoff is serving its API at ${url} and its console at ${url}/console`,
        ...(firstKey ? ["The first operator key is shown only this once:"] : []),
        `  export HANDOFF_URL=${url}${firstKey ? ` HANDOFF_API_KEY=${firstKey}` : ""}`,
      ]);
      await signalled;
      await close();
    },
  });

  commands.add<[], { host: string; metricsPort?: number; concurrency?: number }>({
    usage: "worker",
    summary: "work on whatever is due, until stopped",
    examples: ["worker --concurrency 16 --metrics-port 9090"],
    options: [
      concurrencyOption(),
      option("--metrics-port <port>", "serve /metrics, /healthz and /readyz here", port),
      hostOption(),
    ],
    async action(session, _, { host, metricsPort, concurrency }) {
      const service = await session.service({ daemon: true });
      (await import("../../app/read-only.js")).assertLive(service.context.settings);
      const probes =
        metricsPort === undefined
          ? undefined
          : await (await import("../../http/serve.js")).serveHealth(service, { host, port: metricsPort });
      const signalled = session.untilSignalled();
      await service.startWorker({ concurrency });
      const where = probes ? `, with metrics at ${probes.url}/metrics` : "";
      await session.print({ metricsUrl: probes ? `${probes.url}/metrics` : null }, () => [
        `The worker is running${where}`,
      ]);
      await signalled;
      note("Stopping. Running actions go on, and another worker takes them over.");
      await probes?.close();
    },
  });

  commands.add<[], { task?: string }>({
    usage: "mcp",
    summary: "give an agent its tools, over the Model Context Protocol on stdio",
    examples: ["mcp -w site"],
    workspace: true,
    options: [option("--task <name>", "the task that its operations belong to (default: main)")],
    async action(session, _, { task }) {
      // Otherwise the server would start, and then refuse every call.
      const { name } = await import("../../api/requests.js");
      for (const [flag, value] of Object.entries({ "-w": session.optionalWorkspace, "--task": task })) {
        const refusal = name.optional().safeParse(value).error?.issues[0];
        if (refusal) throw usageError(`${flag} ${refusal.message}`);
      }
      await session.client({ role: "agent", local: false });
      const [{ serveMcp }, client] = await Promise.all([import("../../mcp/server.js"), session.workingClient()]);
      await serveMcp(client, { workspace: session.optionalWorkspace, task });
    },
  });
}
