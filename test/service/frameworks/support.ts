import { existsSync, readFileSync } from "node:fs";
import { get } from "node:http";
import { createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { openAdapter } from "../../../sandbox-adapters/open.js";
import { loadConfig } from "../../../service/app/config.js";
import { HandoffClient } from "../../../service/client/index.js";
import { serve } from "../../../service/http/serve.js";
import { tempFolder } from "../../support/cli.js";
import { startWorld } from "../client/world.js";

// A developer's own settings must not send these runs anywhere.
for (const name of Object.keys(process.env)) if (/^(LANGSMITH|LANGCHAIN)_/.test(name)) delete process.env[name];
process.env.OPENAI_AGENTS_DISABLE_TRACING = "1";

/** A service whose sandboxes do not call their workspace /workspace. */
export async function startAgentWorld() {
  const world = await startWorld();
  const outside = tempFolder();
  const counter = join(outside, "count");
  return Object.assign(world, {
    outside,
    /** A command that counts its executions outside the sandbox. */
    counted: `echo >> ${counter}; echo it-ran`,
    executions: () => (existsSync(counter) ? readFileSync(counter).length : 0),
    operations: async () => (await world.client.operations.list({ workspace: "w" })).items,
    /** Destroys every sandbox without a word to the service, as a provider might. */
    async loseSandbox() {
      const { local } = (await loadConfig(undefined)).environments;
      const adapter = await openAdapter({ ...local, isolation: "none" }, { home: world.home, env: process.env });
      for await (const sandbox of adapter.list(world.service.context.installation)) await adapter.destroy(sandbox);
      await adapter.close();
    },
    async approveAll() {
      const waiting = world.client.operations.list({ workspace: "w", state: "awaiting_approval" });
      for await (const { id, approval } of waiting) {
        await world.approver.operations.approve(id, { digest: approval.digest });
        await world.client.operations.wait(id, { until: "ended" });
      }
    },
    /** A client over HTTP, which previews need, with an agent's rights. */
    async overHttp() {
      const listener = await serve(world.service, { host: "127.0.0.1", port: 0 });
      onTestFinished(() => listener.close());
      const { key } = await world.client.keys.create({ role: "agent", name: "agent" });
      return new HandoffClient({ url: listener.url, apiKey: key });
    },
  });
}

/** A command that serves "served" on a free loopback port. */
export async function webServer() {
  const probe = createServer();
  await new Promise<void>((resolve) => probe.listen(0, "127.0.0.1", resolve));
  const { port } = probe.address() as { port: number };
  await new Promise((resolve) => probe.close(resolve));
  const script = `http.createServer((_, r) => r.end("served")).listen(${port}, "127.0.0.1", () => console.log("up"))`;
  return { port, command: `${process.execPath} -e '${script}'` };
}

export function visit(url: string): Promise<string> {
  const { host, port } = new URL(url);
  return new Promise((resolve, reject) => {
    get({ host: "127.0.0.1", port, headers: { host } }, (answer) => resolve(text(answer))).on("error", reject);
  });
}
