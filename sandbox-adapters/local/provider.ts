import type { Provider } from "../base/provider.js";
import { schema } from "./settings.js";

export const local: Provider<typeof schema> = {
  schema,
  open: async (environment, context) => (await import("./adapter.js")).openLocalAdapter(environment, context),
};
