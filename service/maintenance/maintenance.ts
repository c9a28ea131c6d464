import type { Context } from "../app/context.js";
import { usingReserve } from "../app/disk.js";
import type { Service } from "../app/service.js";
import { deleteTenant, deleteWorkspace } from "./deletion/deletion.js";
import { collectGarbage } from "./gc/gc.js";
import { rebuild } from "./rebuild/rebuild.js";
import { scrub } from "./scrub/scrub.js";

export function maintenanceOf(context: Context): Omit<Service["maintenance"], "doctor"> {
  const { settings } = context;
  return {
    deleteWorkspace: (actor, name) => usingReserve(settings, () => deleteWorkspace(context, actor, name)),
    deleteTenant: (_actor, tenant) => usingReserve(settings, () => deleteTenant(context, tenant)),
    gc: (request) => usingReserve(settings, (isFull) => collectGarbage(context, request, isFull)),
    scrub: (request) => scrub(context, request),
    rebuild: () => rebuild(context),
  };
}
