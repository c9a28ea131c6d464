import { importPeer } from "../base/optional-peer.js";
import type { Provider } from "../base/provider.js";
import { schema } from "./settings.js";

export const e2b: Provider<typeof schema> = {
  schema,
  open: async (environment, context) =>
    (await importPeer("e2b", () => import("./adapter.js"))).openE2bAdapter(environment, context),
};
