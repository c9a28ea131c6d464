import { expect, onTestFinished } from "vitest";
import { decodeFrame } from "../../../exporters/format/frame.js";
import { attachRequest, drainRequest, operationRequest } from "../../../service/api/requests.js";
import { type Fault, startDaytona } from "../../fakes/daytona/index.js";
import { PATIENTLY, shortcuts, startService } from "../../support/service.js";
import { startSshd } from "../../support/sshd.js";

export const POLL = { timeout: 60_000, interval: 20 };

export const sh = (script: string, more = {}) => ({ kind: "exec", command: ["sh", "-c", script], ...more });

/** A service with one environment for each named adapter. The first is the default. */
export async function startWorld(environments: Record<string, object>, config = {}, env = {}) {
  const daytona = await startDaytona();
  onTestFinished(() => daytona.close());
  const sshd = "ssh" in environments ? await startSshd() : undefined;
  onTestFinished(() => sshd?.close());
  const local = { adapter: "local", isolation: "none" };
  const bases = { daytona: daytona.environment, ssh: sshd?.environment, custom: {} };
  const entries = Object.entries(environments).map(([name, own]) => [name, { ...(bases[name] ?? local), ...own }]);
  const clock = { skewMs: 0 };
  const { service, operator } = await startService({
    seams: { now: () => Date.now() + clock.skewMs },
    config: { defaultEnvironment: entries[0][0], environments: Object.fromEntries(entries), ...config },
    env: { ...daytona.env, ...env },
  });

  function as(actor) {
    const { files, filesOf } = shortcuts(service, actor);
    const submit = async (request: object, workspace = "w") =>
      (await service.operations.submit(actor, workspace, operationRequest.parse(request))).operation;
    const settled = ({ id }) => service.operations.get(actor, id, { seconds: 600 });
    const attempt = async (request: object, workspace?: string) => settled(await submit(request, workspace));
    return {
      submit,
      settled,
      attempt,
      get: ({ id }) => service.operations.get(actor, id),
      /** Runs an operation that must complete. */
      async run(request: object, workspace?: string) {
        const operation = await attempt(request, workspace);
        expect(operation.error ?? operation.hold ?? operation.state).toBe("completed");
        return operation;
      },
      sandboxes: async (filter = {}) => (await service.sandboxes.list(actor, filter)).items,
      attach: (request: object) => service.sandboxes.attach(actor, attachRequest.parse({ workspace: "w", ...request })),
      drain: (environment: string, request = {}, waiting = PATIENTLY) =>
        service.sandboxes.drain(actor, environment, drainRequest.parse(request), waiting),
      head: (workspace = "w") => files(workspace),
      result: async (id: string) => filesOf((await service.operations.trees(actor, id)).result),
    };
  }

  async function approve(operation) {
    const approver = { ...operator, name: "approver" };
    await service.operations.approve(approver, operation.id, { digest: operation.operationDigest });
  }

  /** Applies a fault to the next runner call of this name that reaches the stand-in. */
  function onCall(name: string, fault: Fault): void {
    const end = daytona.inject("execute", (request, proceed) => {
      const inline = /"base64":"([^"]*)"/.exec(request.body.command)?.[1];
      if (!inline || decodeFrame(Buffer.from(inline, "base64")).header.call !== name) return proceed();
      end();
      return fault(request, proceed);
    });
  }

  /** Holds back the answer to the next such call. Resolves, once it is being held, to the way to let it go. */
  function pauseAfter(name: string): Promise<() => void> {
    return new Promise((reached) =>
      onCall(name, async (_, proceed) => {
        const answer = await proceed();
        await new Promise<void>((resume) => reached(resume));
        return answer;
      }),
    );
  }

  return { service, operator, daytona, clock, as, approve, onCall, pauseAfter, ...as(operator) };
}
