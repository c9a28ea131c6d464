import type { Context } from "../context.js";
import { usingReserve } from "../disk.js";
import type { Service } from "../service.js";
import { deleteTenant, deleteWorkspace } from "./deletion.js";
import { collectGarbage } from "./gc.js";
import { rebuild } from "./rebuild.js";
import { scrub } from "./scrub.js";

export function maintenanceOf(context: Context): Omit<Service["maintenance"], "doctor"> {
  const { settings } = context;
  return {
    deleteWorkspace: ({ tenant }, name) => usingReserve(settings, () => deleteWorkspace(context, tenant, name)),
    deleteTenant: (_actor, tenant) => usingReserve(settings, () => deleteTenant(context, tenant)),
    gc: (request) => usingReserve(settings, (isFull) => collectGarbage(context, request, isFull)),
    scrub: (request) => scrub(context, request),
    rebuild: () => rebuild(context),
  };
}
