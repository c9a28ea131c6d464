import { HandoffError } from "../../common/errors.js";
import { labelled, sha256 } from "../../exporters/format/digest.js";
import type { SandboxAdapter } from "../../sandbox-adapters/adapter.js";
import type { Environment } from "../../sandbox-adapters/environments.js";
import type { Config } from "../app/config.js";
import type { WorkspaceRow } from "../ledger/tables.js";

export interface NamedEnvironment {
  name: string;
  definition: Environment;
}

/** The part of an environment that shapes what an action does: what an approval binds and a sandbox must match. */
export function recipeOf({ name, definition }: NamedEnvironment): Record<string, unknown> {
  const { tenants: _tenants, maxSandboxes: _limit, attach: _grants, ...recipe } = definition;
  // Anyone who can read an operation sees this, and only their author knows what is in a custom adapter's options.
  const hidden = "options" in recipe && { options: labelled(sha256(JSON.stringify(recipe.options))) };
  return { name, ...recipe, ...hidden };
}

/** The configured environments, and one open adapter for each definition in use. */
export class Environments {
  readonly #adapters = new Map<string, Promise<SandboxAdapter>>();

  constructor(
    private readonly config: Config,
    private readonly open: (definition: Environment) => Promise<SandboxAdapter>,
  ) {}

  resolve(name: string, tenant: string): NamedEnvironment {
    const definition = Object.hasOwn(this.config.environments, name) ? this.config.environments[name] : undefined;
    if (!definition) throw new HandoffError("unknown_environment", `no environment named ${name} is configured`);
    if (definition.tenants?.includes(tenant) === false) {
      throw new HandoffError("environment_forbidden", `tenant ${tenant} may not use the environment ${name}`);
    }
    return { name, definition };
  }

  nameFor(workspace: Pick<WorkspaceRow, "settings">, requested?: string): string {
    return requested ?? workspace.settings.environment ?? this.config.defaultEnvironment;
  }

  adapter(definition: Environment): Promise<SandboxAdapter> {
    const key = JSON.stringify(definition);
    let adapter = this.#adapters.get(key);
    if (!adapter) {
      adapter = this.open(definition);
      adapter.catch(() => this.#adapters.delete(key));
      this.#adapters.set(key, adapter);
    }
    return adapter;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#adapters.values()].map(async (adapter) => (await adapter).close()));
  }
}
