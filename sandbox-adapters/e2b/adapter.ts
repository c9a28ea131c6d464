import type { SandboxInfo } from "e2b";
import { HandoffError } from "../../common/errors.js";
import type { Frame } from "../../exporters/format/frame.js";
import type { AdapterContext, SandboxAdapter, SandboxHandle } from "../adapter.js";
import { ContainerAdapter } from "../base/container-adapter.js";
import type { Container, Containers } from "../base/containers.js";
import { openAccount, translate } from "./account.js";
import { checkE2b } from "./checks.js";
import { ControlPlane, isOwned, NAME_LABEL } from "./control-plane.js";
import { Envd } from "./envd.js";
import { Sessions } from "./sessions.js";
import type { E2bEnvironment } from "./settings.js";

export function openE2bAdapter(environment: E2bEnvironment, { env }: AdapterContext): SandboxAdapter {
  const control = new ControlPlane(openAccount(environment, env), environment);
  return new E2bAdapter(control, new Sessions(control));
}

class E2bAdapter extends ContainerAdapter {
  readonly #sessions: Sessions;

  constructor(control: ControlPlane, sessions: Sessions) {
    super(containersOf(control, sessions), control.environment);
    this.#sessions = sessions;
  }

  /** A turn begins with `prepare`, which the runner refuses while an action runs, and which is safe to repeat. */
  override async call(handle: SandboxHandle, request: Frame, signal: AbortSignal): Promise<Frame> {
    const reply = await super.call(handle, request, signal);
    const beginsTurn = Object(request.header).call === "prepare" && !("error" in Object(reply.header));
    const restarted = beginsTurn && !handle.data?.attached && (await this.#sessions.restartIfEnding(handle.externalId));
    return restarted ? super.call(handle, request, signal) : reply;
  }
}

function containersOf(control: ControlPlane, sessions: Sessions): Containers {
  const containerOf = (info: SandboxInfo): Container => ({
    id: info.sandboxId,
    name: info.metadata[NAME_LABEL] ?? info.sandboxId,
    labels: info.metadata,
    presence: info.state === "running" ? "running" : "stopped",
    offline: info.allowInternetAccess === false && !info.network?.allowOut?.length,
    expiresAt: !isOwned(info) && info.lifecycle?.onTimeout !== "pause" ? info.endAt.toISOString() : undefined,
    // Records who could see the sandbox, because to anyone else it looks deleted.
    data: { fingerprint: control.account.fingerprint },
    shell: () => new Envd(info.sandboxId, () => sessions.use(info)),
  });
  const found = (info: SandboxInfo | undefined): Container | undefined => info && containerOf(info);
  async function running(id: string): Promise<Container> {
    const info = await control.lookUp(id);
    if (info?.state !== "running") throw translate("it did not stay running", `start sandbox ${id}`);
    return containerOf(info);
  }
  let warnings: string[] = [];
  return {
    title: "E2B",
    isolation: "e2b",
    // Too short, and one fault at E2B passes for a deletion; too long, and a lost sandbox stalls its task.
    missingSpacingMs: 5000,
    async create(name, labels) {
      const sandbox = await control.create(name, labels);
      sessions.add(sandbox);
      return running(sandbox.sandboxId);
    },
    lookUp: async (idOrName) => found(await control.lookUp(idOrName)),
    find: async (handle) => found(await control.find(handle)),
    async start(handle) {
      const info = await control.find(handle);
      if (!info) throw new HandoffError("sandbox_missing", `E2B no longer has sandbox ${handle.externalId}`);
      await sessions.connect(info);
      return running(info.sandboxId);
    },
    async stop({ externalId }) {
      sessions.forget(externalId);
      await control.stop(externalId);
    },
    async destroy(handle) {
      sessions.forget(handle.externalId);
      await control.destroy(handle);
    },
    async *list(labels) {
      for await (const info of control.list(labels)) yield containerOf(info);
    },
    check() {
      warnings = [];
      return checkE2b(control, warnings);
    },
    warnings: async () => warnings,
  };
}
