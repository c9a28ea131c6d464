import { carriedOf, storeBeforeFork } from "../lifecycle/carried.js";
import { processesOf } from "../lifecycle/processes.js";
import { sandboxesOf } from "../lifecycle/sandboxes.js";
import { eventsOf } from "../operations/events.js";
import { holdsOf, operationsOf } from "../operations/operations.js";
import { previewsOf } from "../previews/open.js";
import { startWorker } from "../worker/worker.js";
import { tagsOf } from "../workspaces/tags.js";
import { workspacesOf } from "../workspaces/workspaces.js";
import { openContext, type Seams } from "./assembly.js";
import { assertLive } from "./read-only.js";
import type { Service } from "./service.js";
import type { Variables } from "./settings.js";

const DEFAULT_CONCURRENCY = 8;

export interface OpenOptions {
  /** Default: this process's variables. */
  env?: Variables;
  /** For a long-running process: logs, metrics and the search for orphaned sandboxes. */
  daemon?: boolean;
}

export async function openService(
  { env = process.env, daemon = false }: OpenOptions = {},
  seams: Seams = {},
): Promise<Service> {
  const closeParts: (() => Promise<void>)[] = [];
  const close = async (): Promise<void> => {
    // Last opened, first closed; a part that fails to close does not keep the others open.
    for (const closePart of closeParts.splice(0).reverse()) await closePart().catch(() => {});
  };
  const context = await openContext(env, daemon, seams, closeParts).catch(async (error: unknown) => {
    await close();
    throw error;
  });
  const maintenance = async () => {
    assertLive(context.settings);
    return (await import("../maintenance/maintenance.js")).maintenanceOf(context);
  };

  return {
    context,
    workspaces: workspacesOf(context, (sourceId) => storeBeforeFork(context, sourceId)),
    carried: carriedOf(context),
    tags: tagsOf(context),
    operations: operationsOf(context),
    holds: holdsOf(context),
    sandboxes: sandboxesOf(context),
    processes: processesOf(context),
    previews: previewsOf(context, closeParts),
    events: eventsOf(context),
    content: ({ tenant }) => context.uploads(tenant),
    maintenance: {
      deleteWorkspace: async (actor, name) => (await maintenance()).deleteWorkspace(actor, name),
      deleteTenant: async (actor, tenant) => (await maintenance()).deleteTenant(actor, tenant),
      gc: async (request) => (await maintenance()).gc(request),
      scrub: async (request) => (await maintenance()).scrub(request),
      rebuild: async () => (await maintenance()).rebuild(),
      doctor: async () => (await import("./doctor.js")).doctor(context),
    },
    async startWorker({ concurrency = DEFAULT_CONCURRENCY } = {}) {
      // A backup runs nothing, and sends no webhook.
      if (context.settings.isBackup) return;
      closeParts.push(await startWorker(context, { concurrency, daemon }));
    },
    close,
  };
}
