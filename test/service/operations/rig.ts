import { existsSync, readFileSync } from "node:fs";
import { cp, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { HandoffError } from "../../../common/errors.js";
import type { Frame } from "../../../exporters/format/frame.js";
import type { SandboxAdapter, SandboxHandle } from "../../../sandbox-adapters/adapter.js";
import type { Operation } from "../../../service/api/operation.js";
import {
  adapterSeam,
  operator,
  overriding,
  PATIENTLY,
  type ServiceOptions,
  startService,
} from "../../support/service.js";

/** Too large to travel with the seal, so exporting it needs the sandbox again. */
export const BIG_OUTPUT = "seq 1 400000 > big";
export const BIG_TEXT = `${Array.from({ length: 400_000 }, (_, index) => index + 1).join("\n")}\n`;

/** A named point that the service stops at until the test lets it go. */
export function gate() {
  let arrive: () => void;
  let open: () => void;
  const reached = new Promise<void>((resolve) => {
    arrive = resolve;
  });
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  const pass = () => {
    arrive();
    return opened;
  };
  return { reached, open: () => open(), pass };
}

export interface Call {
  adapter: SandboxAdapter;
  handle: SandboxHandle;
  request: Frame;
  deliver(): Promise<Frame>;
}

type Interceptor<Context> = (context: Context) => Promise<unknown>;

/**
 * A service whose effects have names: `write:<transaction>`, `call:<runner call>`, `adapter:<method>` and
 * `store:<packs|journal>`. Its sandboxes are not isolated, so actions can count themselves outside the workspace.
 */
export async function startRig(options: ServiceOptions & { clock?: { skewMs: number } } = {}) {
  const interceptors = new Map<string, { times: number; run: Interceptor<Call> }>();
  const effects: string[] = [];
  const state = { storeDown: false, unreachable: false, before: undefined as undefined | ((name: string) => unknown) };
  const clock = options.clock ?? { skewMs: 0 };
  const effect = async <T>(name: string, deliver: () => Promise<T>, more: object = {}): Promise<T> => {
    effects.push(name);
    await state.before?.(name);
    const interceptor = interceptors.get(name);
    if (!interceptor || interceptor.times-- <= 0) return deliver();
    return interceptor.run({ ...more, deliver } as Call) as Promise<T>;
  };
  const config = { environments: { local: { adapter: "local", isolation: "none" } }, ...options.config };
  const started = await startService({
    ...options,
    config,
    seams: {
      now: () => Date.now() + clock.skewMs,
      aroundWrite: (name, write) => effect(`write:${name}`, write),
      store: (store) =>
        overriding(store, {
          async create(key, bytes) {
            if (state.storeDown) throw new HandoffError("store_unavailable", "the store is down");
            return effect(`store:${key.split("/")[0]}`, () => store.create(key, bytes), { store, key, bytes });
          },
        }),
      adapter: adapterSeam((adapter) => ({
        create: (name, spec) => effect("adapter:create", () => adapter.create(name, spec)),
        destroy: (handle) => effect("adapter:destroy", () => adapter.destroy(handle)),
        inspect: async (handle) =>
          state.unreachable ? "unreachable" : effect("adapter:inspect", () => adapter.inspect(handle)),
        async call(handle, request, signal) {
          if (state.unreachable) throw new Error("no route to the sandbox");
          const deliver = () => adapter.call(handle, request, signal);
          return effect(`call:${request.header.call}`, deliver, { adapter, handle, request });
        },
      })),
    },
  });
  const { service, home } = started;
  const counter = join(home, "executions");
  const counted = (script: string, more: object = {}) =>
    ({ kind: "exec", command: ["sh", "-c", `echo >> ${counter}; ${script}`], ...more }) as const;
  return {
    ...started,
    state,
    clock,
    effects,
    counted,
    intercept: (name: string, run: Interceptor<Call>, times = 1) => interceptors.set(name, { times, run }),
    /** Runs `then` after the runner has sealed an action and before the service hears of it. */
    afterSeal(then: Interceptor<Call>) {
      let done = false;
      const run = async (call: Call) => {
        const reply = await call.deliver();
        if (done || reply.header.status?.state !== "sealed") return reply;
        done = true;
        await then(call);
        return reply;
      };
      for (const name of ["call:launch", "call:watch"]) interceptors.set(name, { times: Infinity, run });
    },
    pauseBefore(name: string) {
      const point = gate();
      interceptors.set(name, { times: 1, run: ({ deliver }) => point.pass().then(deliver) });
      return point;
    },
    executions: () => (existsSync(counter) ? readFileSync(counter).length : 0),
    get: (id: string) => service.operations.get(operator, id),
    ended: (id: string) => service.operations.get(operator, id, { ...PATIENTLY, untilEnded: true }),
    recover: (id: string) => service.holds.recover(operator, id, {}, PATIENTLY),
    reExecute: ({ id, hold }: Operation, actor = operator) =>
      service.holds.reExecute(actor, id, { hold: hold.digest, acknowledgeRepeatedEffects: true }),
    sandboxes: async (all = false) => (await service.sandboxes.list(operator, { all })).items,
    /** Waits for an event of this type, past or future. */
    async event(type: string, filter: { operation?: string } = {}) {
      for (let cursor = "0"; ; ) {
        const page = await service.events(operator, { ...filter, cursor }, PATIENTLY);
        const found = page.items.find((event) => event.type === type);
        if (found) return found;
        cursor = page.nextCursor;
      }
    },
  };
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** Copies a sandbox's disk, and returns the function that brings that copy back as a provider's restart would. */
export async function backUpDisk({ adapter, handle }: Pick<Call, "adapter" | "handle">, home: string) {
  const folders = [handle.path, join(home, "sandboxes", handle.name)].filter(
    (folder, index, all) => index === 1 || dirname(folder) !== all[1],
  );
  const copyOf = (index: number) => join(home, `backup-${handle.name}-${index}`);
  const how = { recursive: true, verbatimSymlinks: true, preserveTimestamps: true };
  for (const [index, folder] of folders.entries()) await cp(folder, copyOf(index), how);
  return async () => {
    await adapter.stop(handle);
    for (const [index, folder] of folders.entries()) {
      await rm(folder, { recursive: true });
      await cp(copyOf(index), folder, how);
    }
    await adapter.start(handle);
  };
}
