import { SandboxRefused } from "../adapter.js";
import { OWNER_LABEL } from "../base/containers.js";
import { type Account, hasStatus, translateControl } from "./account.js";
import type { ControlPlane } from "./control-plane.js";
import type { DaytonaEnvironment } from "./settings.js";
import { reasonOf } from "./states.js";

const SNAPSHOT_ON_ITS_WAY = ["pending", "building", "pulling", "snapshotting"];
/** How many of the organisation's sandboxes are examined for a time-to-live. */
const SAMPLE = 100;

const UNCONFIRMED_BLOCK =
  "Daytona blocks a sandbox's network in the background and does not report a failure, so Handoff cannot confirm " +
  '"network": false. Where it must be certain, use a local or ssh environment with bubblewrap.';

export async function checkDaytona(
  account: Account,
  control: ControlPlane,
  { snapshot, image }: DaytonaEnvironment,
): Promise<string> {
  await control.list({ labels: { [OWNER_LABEL]: "none" } }).next();
  if (snapshot) await snapshotState(account, snapshot);
  return `Daytona at ${account.apiUrl} accepts the key; sandboxes use ${image ?? snapshot ?? "its default snapshot"}`;
}

export async function daytonaWarnings(
  account: Account,
  control: ControlPlane,
  { snapshot, network }: DaytonaEnvironment,
): Promise<string[]> {
  const warnings = network ? [] : [UNCONFIRMED_BLOCK];
  const state = snapshot && (await snapshotState(account, snapshot));
  if (state && state !== "active") {
    warnings.push(`Snapshot ${snapshot} is ${state}, so no sandbox can be made yet. Wait until it is active.`);
  }
  const deadline = await forcedDeadline(control);
  if (deadline) {
    warnings.push(
      `The organisation limits how long a sandbox lives: Daytona will destroy one at ${deadline}. ` +
        "Resolve each hold before its deadline, or ask Daytona to lift maxSandboxLifespan.",
    );
  }
  return warnings;
}

/** Throws unless the snapshot is active or will be by itself. */
async function snapshotState({ sdk }: Account, name: string): Promise<string> {
  const refused = (why: string): SandboxRefused => new SandboxRefused("environment_invalid", why);
  const snapshot = await sdk.snapshot.get(name).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw translateControl(error, `find snapshot ${name}`);
    throw refused(`Daytona has no snapshot ${name}; create it, or correct the environment's "snapshot"`);
  });
  const { state } = snapshot;
  if (state === "active" || SNAPSHOT_ON_ITS_WAY.includes(state)) return state;
  if (state === "inactive") {
    throw refused(`snapshot ${name} is inactive, as unused snapshots become; activate it in Daytona`);
  }
  throw refused(`snapshot ${name} is in state ${state} (${reasonOf(snapshot)}); create it again in Daytona`);
}

/** Handoff asks for no time-to-live, so one on a sandbox that it made is the organisation's. */
async function forcedDeadline(control: ControlPlane): Promise<string | undefined> {
  let seen = 0;
  for await (const { labels, autoDestroyAt } of control.list({})) {
    if (labels?.[OWNER_LABEL] && autoDestroyAt) return autoDestroyAt;
    if (++seen === SAMPLE) break;
  }
  return undefined;
}
