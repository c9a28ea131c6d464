import type { Sandbox } from "@daytonaio/sdk";
import type { AdapterContext, SandboxAdapter } from "../adapter.js";
import { ContainerAdapter } from "../base/container-adapter.js";
import type { Container, Containers } from "../base/containers.js";
import { type Account, openAccount } from "./account.js";
import { checkDaytona, daytonaWarnings } from "./checks.js";
import { ControlPlane } from "./control-plane.js";
import type { DaytonaEnvironment } from "./settings.js";
import { presenceOf, problemOf } from "./states.js";
import { Toolbox } from "./toolbox.js";

export function openDaytonaAdapter(environment: DaytonaEnvironment, context: AdapterContext): SandboxAdapter {
  const account = openAccount(environment, context.env);
  const control = new ControlPlane(account, environment);
  const found = (sandbox: Sandbox | undefined): Container | undefined => sandbox && containerOf(account, sandbox);
  const daytona: Containers = {
    title: "Daytona",
    isolation: "daytona",
    // Too short, and one fault at Daytona passes for a deletion; too long, and a lost sandbox stalls its task.
    missingSpacingMs: 5000,
    create: async (name, labels) => containerOf(account, await control.create(name, labels)),
    lookUp: async (idOrName) => found(await control.lookUp(idOrName)),
    find: async (handle) => found(await control.find(handle)),
    start: async (handle) => containerOf(account, await control.start(handle)),
    stop: (handle) => control.stop(handle),
    destroy: (handle) => control.destroy(handle),
    async *list(labels) {
      for await (const sandbox of control.list({ labels })) yield containerOf(account, sandbox);
    },
    check: () => checkDaytona(account, control, environment),
    warnings: () => daytonaWarnings(account, control, environment),
  };
  return new ContainerAdapter(daytona, environment);
}

function containerOf(account: Account, sandbox: Sandbox): Container {
  const { id, name, labels, networkBlockAll, autoDestroyAt, organizationId } = sandbox;
  return {
    id,
    name,
    labels: labels ?? {},
    presence: presenceOf(sandbox),
    offline: networkBlockAll === true,
    problem: problemOf(sandbox),
    expiresAt: autoDestroyAt && new Date(autoDestroyAt).toISOString(),
    // Records who could see the sandbox, because to anyone else it looks deleted.
    data: { organization: organizationId, fingerprint: account.fingerprint },
    shell: () => new Toolbox(account, sandbox),
  };
}
