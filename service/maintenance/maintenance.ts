import type { Context } from "../context.js";
import type { Service } from "../service.js";
import { deleteTenant, deleteWorkspace } from "./deletion.js";
import { collectGarbage } from "./gc.js";
import { rebuild } from "./rebuild.js";
import { scrub } from "./scrub.js";

export function maintenanceOf(context: Context): Omit<Service["maintenance"], "doctor"> {
  return {
    deleteWorkspace: ({ tenant }, name) => deleteWorkspace(context, tenant, name),
    deleteTenant: (_actor, tenant) => deleteTenant(context, tenant),
    gc: (request) => collectGarbage(context, request),
    scrub: (request) => scrub(context, request),
    rebuild: () => rebuild(context),
  };
}
