import { SandboxBusy } from "../adapter.js";
import { OWNER_LABEL } from "../base/containers.js";
import { tryImage } from "../base/trial.js";
import type { ControlPlane } from "./control-plane.js";
import { Envd } from "./envd.js";

/** A trial sandbox is deleted after this long, should `doctor` be interrupted. */
const TRIAL_MS = 60_000;

/** E2B tells a key neither its quota nor its plan, so only making a sandbox shows that one can be made. */
export async function checkE2b(control: ControlPlane, warnings: string[]): Promise<string> {
  const { template, nodeBinary } = control.environment;
  const accepted = `E2B at ${control.account.options.apiUrl} accepts the key`;
  await control.list({ [OWNER_LABEL]: "none" }).next();
  const trial = { metadata: { "handoff.doctor": "trial" }, lifecycle: { onTimeout: "kill" } } as const;
  const sandbox = await control.make(trial).catch((error: unknown) => {
    if (!(error instanceof SandboxBusy)) throw error;
    warnings.push(`${error.message}. The template is unchecked, and operations wait until there is room.`);
  });
  if (!sandbox) return accepted;
  try {
    await sandbox.setTimeout(TRIAL_MS);
    const node = await tryImage(new Envd(sandbox.sandboxId, async () => sandbox), `template ${template}`, nodeBinary);
    return `${accepted}, and runs template ${template}, with ${node}`;
  } finally {
    await control.kill(sandbox.sandboxId).catch(() => {});
  }
}
