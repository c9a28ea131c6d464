import type { Provider } from "../base/provider.js";
import { schema } from "./settings.js";

export const daytona: Provider<typeof schema> = {
  schema,
  open: async (environment, context) => (await import("./adapter.js")).openDaytonaAdapter(environment, context),
};
