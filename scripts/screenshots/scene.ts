import { execFileSync } from "node:child_process";
import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { OperationInput, Role } from "../../service/api/requests.js";
import { openService } from "../../service/app/open.js";
import { HandoffClient } from "../../service/client/client.js";
import { serve } from "../../service/http/serve.js";

const CONFIG = {
  defaultEnvironment: "build",
  environments: { build: { adapter: "local" }, "build-v2": { adapter: "local" } },
  secrets: { DEPLOY_TOKEN: { env: "DEPLOY_TOKEN", tenants: ["default"] } },
  approval: { ttlSeconds: 3600 },
  limits: { unreachableSeconds: 0.001, idleSeconds: 86_400 },
};

const PRICES = `export const PRICES = {
  starter: { monthly: 9, seats: 3 },
  team: { monthly: 29, seats: 10 },
  business: { monthly: 99, seats: 50 },
};
`;

const FILES = {
  "README.md": "# Project\n\nRun `sh scripts/build.sh`.\n",
  "src/prices.ts": PRICES,
  "scripts/build.sh": `mkdir -p dist; cp src/prices.ts dist/prices.js; sed -i 's/monthly: 9,/monthly: 12,/' src/prices.ts
echo "compiling 1 module"; echo "warning: no source map" >&2; printf '\\033[32mdone\\033[0m\\n'\n`,
  "scripts/test.sh": 'echo "2 passed, 1 failed" | tee report.txt; exit 1\n',
  "scripts/deploy.sh": "echo deployed\n",
  "scripts/migrate.sh": "echo migrated\n",
};

/** A real service in `home`, worked into the kind of state that an operator is woken for. */
export async function openScene(home: string) {
  await writeFile(join(home, "config.json"), JSON.stringify(CONFIG));
  const env = {
    PATH: process.env.PATH,
    HANDOFF_HOME: home,
    HANDOFF_CONFIG: join(home, "config.json"),
    DEPLOY_TOKEN: "example",
  };
  const world = { minutesAgo: 190, cutOff: new Set<string>(), cutNextLaunch: false };
  const service = await openService(
    { env },
    {
      now: () => Date.now() - world.minutesAgo * 60_000,
      async adapter(open) {
        const adapter = await open();
        const [call, inspect] = [adapter.call.bind(adapter), adapter.inspect.bind(adapter)];
        adapter.inspect = async (handle) => (world.cutOff.has(handle.name) ? "unreachable" : inspect(handle));
        adapter.call = async (handle, request, signal) => {
          if (world.cutNextLaunch && request.header.call === "launch") {
            world.cutNextLaunch = false;
            world.cutOff.add(handle.name);
          }
          if (world.cutOff.has(handle.name)) throw new Error("connection reset");
          return call(handle, request, signal);
        };
        return adapter;
      },
    },
  );
  await service.startWorker();
  const { url, firstKey, close } = await serve(service, { host: "127.0.0.1", port: 0 });
  const admin = new HandoffClient({ url, apiKey: firstKey });
  const keyFor = async (role: Role, name: string) => (await admin.keys.create({ role, name })).key;
  const agent = new HandoffClient({ url, apiKey: await keyFor("agent", "release-bot") });

  const run = (minutesAgo: number, workspace: string, request: OperationInput) => {
    world.minutesAgo = minutesAgo;
    return agent.run(workspace, request);
  };
  const exec = (line: string, more = {}) => ({
    kind: "exec" as const,
    command: `sh scripts/${line}`.split(" "),
    ...more,
  });
  const upload = async (workspace: string, path: string, text: string, options = {}) =>
    agent.operations.wait((await agent.files.upload(workspace, path, text, options)).id);

  async function populate() {
    for (const [path, text] of Object.entries(FILES)) await upload("storefront", path, text);
    for (const name of ["billing", "docs-site"]) await agent.workspaces.fork("storefront", { name });
    const failed = await run(170, "docs-site", exec("test.sh"));
    const completed = await run(95, "storefront", exec("build.sh", { outputs: [{ path: "dist" }] }));
    await agent.operations.check(completed.id);

    world.cutNextLaunch = true;
    const unknown = await run(42, "billing", exec("migrate.sh --to 2024_invoices", { secrets: ["DEPLOY_TOKEN"] }));
    await run(30, "billing", exec("test.sh", { task: "ci" }));

    world.minutesAgo = 17;
    const stale = { baseVersion: completed.baseVersion, task: "pricing" };
    const conflict = await upload("storefront", "src/prices.ts", PRICES.replace("29", "35"), stale);

    const guarded = { requireApproval: true, secrets: ["DEPLOY_TOKEN"], env: { REGION: "eu-west" } };
    const deploy = await run(6, "storefront", exec("deploy.sh --env production", guarded));
    const content = `${FILES["README.md"]}\nDeploy with \`sh scripts/deploy.sh\`.\n`;
    const write = await run(2, "docs-site", {
      kind: "write",
      path: "README.md",
      content,
      overwrite: true,
      requireApproval: true,
    });
    world.minutesAgo = 0;
    return { failed, completed, unknown, conflict, deploy, write };
  }

  /** What only the other pages need. */
  async function addOddities() {
    const imported = async (side: string, more: string, options = {}) => {
      const shared = `mkdir -p .git/refs/heads; echo ${side} > .git/refs/heads/main; printf '\\0${side}' > logo.png`;
      const cwd = await mkdtemp(join(home, side));
      const tar = execFileSync("sh", ["-c", `${shared}; ${more}; tar -cf - .`], { cwd });
      return agent.operations.wait((await agent.files.importTar("assets", tar, { mode: "replace", ...options })).id);
    };
    await imported("base", "echo old | tee run.sh > README.md");
    await imported("theirs", "echo go > run.sh", { baseVersion: 1 });
    const tangled = await imported("ours", "printf go > run.sh; chmod +x run.sh; echo new > README.md", {
      baseVersion: 1,
      task: "a-task-with-a-name-that-goes-on-for-longer-than-any-column-is-wide",
    });
    const refused = await run(0, "assets", { kind: "write", path: "run.sh", content: "", requireApproval: true });
    await upload("docs-site", "CHANGES.md", "Prices are up.\n", { task: "notes" });
    const { process } = await agent.processes.start("assets", "watcher", "echo watching; exec cat", { task: "dev" });
    if (!process) throw new Error("the process did not start");
    return { tangled, refused, process };
  }

  return {
    url,
    key: await keyFor("operator", "on-call"),
    populate,
    addOddities,
    async close() {
      world.cutOff.clear();
      for await (const { name } of admin.workspaces.list()) await admin.workspaces.delete(name);
      await close();
      await service.close();
    },
  };
}
