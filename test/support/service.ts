import { randomBytes } from "node:crypto";
import { mkdtemp, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { removeTree } from "../../exporters/directory/remove.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { SandboxAdapter } from "../../sandbox-adapters/adapter.js";
import { openAdapter } from "../../sandbox-adapters/open.js";
import { type OperationInput, operationRequest } from "../../service/api/requests.js";
import type { Seams } from "../../service/app/assembly.js";
import { loadConfig } from "../../service/app/config.js";
import { openService } from "../../service/app/open.js";
import type { Actor, Service, VersionRef } from "../../service/app/service.js";

export const operator: Actor = { tenant: "default", name: "operator", role: "operator", local: true };
export const PATIENTLY = { seconds: 100 };

export interface ServiceOptions {
  config?: object;
  /** Pass another service's `env` to open a second one on the same ledger, store and sandboxes. */
  env?: Record<string, string | undefined>;
  seams?: Seams;
  /** Default: true. */
  worker?: boolean;
  concurrency?: number;
  daemon?: boolean;
}

/** `target` with some members replaced. The others stay bound to it, so private fields keep working. */
export function overriding<T extends object>(target: T, overrides: Partial<T>): T {
  return new Proxy(target, {
    get(_, name) {
      if (Object.hasOwn(overrides, name)) return overrides[name as keyof T];
      const member = target[name as keyof T];
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

/** A seam that replaces members of every adapter. */
export function adapterSeam(overrides: (adapter: SandboxAdapter) => Partial<SandboxAdapter>): Seams["adapter"] {
  return async (open) => {
    const adapter = await open();
    return overriding(adapter, { missingSpacingMs: 0, ...overrides(adapter) });
  };
}

/** A real service in a new home. It is closed, and its local sandboxes destroyed, when the test ends. */
export async function startService(options: ServiceOptions = {}) {
  const env = { PATH: process.env.PATH, ...options.env };
  const home = options.env?.HANDOFF_HOME ?? (await mkdtemp(join(tmpdir(), "handoff-test-")));
  const variables: Record<string, string | undefined> = { ...env, HANDOFF_HOME: home };
  if (options.config) {
    variables.HANDOFF_CONFIG = join(home, `config-${randomBytes(4).toString("hex")}.json`);
    await writeFile(variables.HANDOFF_CONFIG, JSON.stringify(options.config));
  }
  const seams = { adapter: adapterSeam(() => ({})), ...options.seams };
  const service = await openService({ env: variables, daemon: options.daemon }, seams);
  onTestFinished(async () => {
    await service.close();
    if (!options.env?.HANDOFF_HOME) await removeHome(home, service.context.installation);
  });
  if (options.worker !== false) await service.startWorker({ concurrency: options.concurrency });
  return { service, env: variables, home, operator, ...shortcuts(service) };
}

async function removeHome(home: string, installation: string) {
  const { local } = (await loadConfig(undefined)).environments;
  const adapter = await openAdapter({ ...local, isolation: "none" }, { home, env: process.env });
  for await (const sandbox of adapter.list(installation)) await adapter.destroy(sandbox);
  await adapter.close();
  await removeTree(home);
}

export function shortcuts(service: Service, actor: Actor = operator) {
  const submit = async (workspace: string, request: OperationInput, key?: string) =>
    (await service.operations.submit(actor, workspace, operationRequest.parse(request), key)).operation;
  /** Waits until it has ended or needs a person. */
  const settle = (id: string) => service.operations.get(actor, id, PATIENTLY);
  const run = async (workspace: string, request: OperationInput, key?: string) =>
    settle((await submit(workspace, request, key)).id);
  /** Every file's verified text, by path. */
  const filesOf = async (tree: TreeRef) => {
    const content = service.context.content(actor.tenant).uncached();
    const files: Record<string, string> = {};
    for await (const { path, entry } of content.reader.walk(tree)) {
      if (entry.type !== "file") continue;
      const parts = [];
      for await (const part of content.readFile(entry)) parts.push(part);
      files[path] = Buffer.concat(parts).toString("latin1");
    }
    return files;
  };
  return {
    submit,
    settle,
    run,
    filesOf,
    sh: (workspace: string, script: string, more: object = {}) =>
      run(workspace, { kind: "exec", command: ["sh", "-c", script], ...more }),
    files: async (workspace: string, version: VersionRef = "head") =>
      filesOf((await service.workspaces.version(actor, workspace, version)).tree),
  };
}
