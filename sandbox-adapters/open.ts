import type { z } from "zod";
import type { AdapterContext, SandboxAdapter } from "./adapter.js";
import type { Provider } from "./base/provider.js";
import type { Environment } from "./environments.js";
import * as providers from "./providers.js";

/** A provider that is exported under another name than its schema's `adapter` does not compile. */
const byAdapter: Record<Environment["adapter"], Provider<z.ZodType<Environment>>> = providers;

export function openAdapter(environment: Environment, context: AdapterContext): Promise<SandboxAdapter> {
  return byAdapter[environment.adapter].open(environment, context);
}
