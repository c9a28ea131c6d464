import type { Environment } from "../../sandbox-adapters/environments.js";
import type { Calls } from "../../sandbox-adapters/runner/protocol.js";
import type { Variables } from "../app/settings.js";

const CREDENTIAL_NAME = /(^|_)(TOKEN|SECRET|PASSWORD|KEY)$/i;
/** A URL with a user in it. A proxy's address often leaves out the scheme. */
const CREDENTIAL_VALUE = /:\/\/[^\s/]+@|^[^\s/:]+:[^\s/]+@/;

/**
 * Gives a command's launch the service's variables that its environment inherits, unless it sets them itself.
 * They travel among the secrets, which no adapter lets reach a disk or an argument list.
 */
export function withInherited<Launch extends Partial<Calls["launch"]["request"]>>(
  launch: Launch,
  { inheritEnv = [] }: Environment,
  service: Variables,
): Launch {
  const { action, secrets } = launch;
  if (!action || !("command" in action)) return launch;
  const own = { ...action.env, ...secrets };
  const inherited = inheritEnv.flatMap((name): [string, string][] => {
    const value = service[name];
    return typeof value === "string" && !Object.hasOwn(own, name) ? [[name, value]] : [];
  });
  if (inherited.length === 0) return launch;
  // Redacting a value such as "1" or "localhost" would damage every log.
  const shown = inherited.flatMap(([name, value]) =>
    CREDENTIAL_NAME.test(name) || CREDENTIAL_VALUE.test(value) ? [] : name,
  );
  return { ...launch, secrets: { ...Object.fromEntries(inherited), ...secrets }, shown };
}
