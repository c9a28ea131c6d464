import type { Provider } from "../base/provider.js";
import { schema } from "./settings.js";

export const docker: Provider<typeof schema> = {
  schema,
  open: async (environment, context) => (await import("./adapter.js")).openDockerAdapter(environment, context),
};
