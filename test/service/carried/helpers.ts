import type { Operation } from "../../../service/api/operation.js";
import type { Service } from "../../../service/app/service.js";
import { operator, PATIENTLY, shortcuts } from "../../support/service.js";

export const CARRY = ["node_modules/", "~/.gitconfig"];
export const OPEN = { adapter: "local", isolation: "none" };
/** No copy is stored unless the test causes it. */
export const NEVER_IDLE = { environments: { local: OPEN }, limits: { carryIdleSeconds: 86_400 } };
export const INSTALL = "mkdir -p node_modules/a; echo package > node_modules/a/i.js; echo me > ~/.gitconfig";
export const SHOW = "cat node_modules/a/i.js ~/.gitconfig 2>/dev/null; true";

export function carrying(service: Service) {
  const { sh } = shortcuts(service);
  return {
    set: (settings: object = {}, workspace = "w") =>
      service.workspaces.put(operator, workspace, { carry: CARRY, ...settings }),
    copies: async (workspace = "w") => (await service.carried.list(operator, workspace, {})).items,
    replace: (operation: Operation, options?: object) =>
      service.sandboxes.replace(operator, operation.execution.sandbox, PATIENTLY, options),
    /** A turn that has to complete, with what it printed. */
    async turn(script: string, more: object = {}, workspace = "w") {
      const operation = await sh(workspace, script, more);
      const { stdout, stderr } = await service.operations.logs(operator, operation.id, { stdout: 0, stderr: 0 });
      if (operation.state !== "completed") throw new Error(`${operation.error?.message}: ${stderr}`);
      return { ...operation, stdout, carried: operation.execution.carried };
    },
    salvage: async () => (await service.operations.list(operator, { salvage: true })).items,
  };
}
