import { importPeer } from "../base/optional-peer.js";
import type { Provider } from "../base/provider.js";
import { schema } from "./settings.js";

export const kubernetes: Provider<typeof schema> = {
  schema,
  async open(environment, context) {
    const { openKubernetesAdapter } = await importPeer("@kubernetes/client-node", () => import("./adapter.js"));
    return openKubernetesAdapter(environment, context);
  },
};
