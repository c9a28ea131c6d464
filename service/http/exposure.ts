import { lookup } from "node:dns/promises";
import { BlockList } from "node:net";
import { HandoffError } from "../../common/errors.js";
import { CONTAINER_OPTIONS } from "../../sandbox-adapters/base/bubblewrap-advice.js";
import type { Context } from "../app/context.js";

async function isLoopback(host: string): Promise<boolean> {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  const found = host ? await lookup(host, { all: true }).catch(() => []) : [];
  return (
    found.length > 0 && found.every(({ address, family }) => loopback.check(address, family === 6 ? "ipv6" : "ipv4"))
  );
}

/** An unconfined action can read the ledger and every tenant's store, so the network gets one only when asked. */
export async function assertSafeToExpose({ config, environments }: Context, host: string): Promise<void> {
  if (await isLoopback(host)) return;
  for (const [name, environment] of Object.entries(config.environments)) {
    if (environment.adapter !== "local" || environment.isolation !== "auto") continue;
    if ((await environments.adapter(environment)).isolation !== "none") continue;
    throw new HandoffError(
      "isolation_required",
      `serving on ${host} would let agents run unconfined here, because bubblewrap does not work on this machine. ` +
        `Install it, or give Handoff's container ${CONTAINER_OPTIONS}. Or serve on 127.0.0.1, or in HANDOFF_CONFIG ` +
        `give the environment "${name}" another adapter, such as "docker", or "isolation": "none"`,
    );
  }
}
