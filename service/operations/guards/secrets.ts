import { HandoffError } from "../../../common/errors.js";
import type { Context } from "../../app/context.js";

function variableOf({ config }: Context, tenant: string, name: string): string {
  const secret = Object.hasOwn(config.secrets, name) ? config.secrets[name] : undefined;
  // One answer for both cases, so that a tenant cannot learn the names of other tenants' secrets.
  if (!secret?.tenants.includes(tenant)) {
    throw new HandoffError("unknown_secret", `the service's config gives tenant ${tenant} no secret named ${name}`);
  }
  return secret.env;
}

export function assertSecretsAllowed(context: Context, tenant: string, names: readonly string[]): void {
  for (const name of names) variableOf(context, tenant, name);
}

/** The values go into a launch and nowhere else. */
export function secretValues(context: Context, tenant: string, names: readonly string[]): Record<string, string> {
  return Object.fromEntries(
    names.map((name) => {
      const variable = variableOf(context, tenant, name);
      const value = context.env[variable];
      if (value) return [name, value];
      throw new HandoffError(
        "secret_unavailable",
        `the secret ${name} needs ${variable}, which this worker does not have`,
      );
    }),
  );
}
