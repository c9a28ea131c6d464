import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import type { Batch } from "../../../exporters/directory/restore/steps.js";
import { sha256 } from "../../../exporters/format/digest.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import { Restorer } from "../../../service/sandboxes/sync/restore.js";
import { rig } from "../../sandbox-adapters/runner/rig.js";

const NAMES = ["1", "2", "3", "4"];
const makeFolder = (path: string): Batch => ({ steps: [{ op: "folder", path, mode: 0o755 }], pack: NO_BODY });

type Deliver = () => Promise<{ reply: { applied?: boolean } }>;

function signal() {
  let give = () => {};
  return { given: new Promise<void>((resolve) => (give = resolve)), give };
}

/** Restores batches through a real runner, over a transport that does what `carry` says with each call. */
function restoring(batches: Batch[], carry: (step: number, deliver: Deliver) => ReturnType<Deliver>) {
  const { driver, path } = rig();
  const sent: string[] = [];
  const call = (name: string, request, pack: Buffer) => {
    sent.push(`${request.fence.step}${request.follows ? " follows" : ""}`);
    return carry(request.fence.step, () => driver.call(name, request, pack));
  };
  const restorer = new Restorer(undefined as never, { call } as never, { epoch: 1, definition: {} as never });
  return {
    done: restorer.apply("op_0", batches as never),
    sent,
    made: () => NAMES.filter((name) => existsSync(path(name))),
  };
}

test("a batch that overtakes the one before it changes nothing, and is sent again", async () => {
  const overtaken = signal();
  let meanwhile: string[] | undefined;
  const { done, sent, made } = restoring(NAMES.map(makeFolder), async (step, deliver) => {
    if (step === 2) await overtaken.given;
    const answer = await deliver();
    if (step === 3) meanwhile ??= made();
    if (step === 3) overtaken.give();
    return answer;
  });
  await done;
  expect(meanwhile).toEqual(["1"]);
  expect(sent).toEqual(["1", "2 follows", "3 follows", "3", "4"]);
  expect(made()).toEqual(NAMES);
});

test("no batch is applied after one that failed, whose error is the one reported", async () => {
  const batches = NAMES.map(makeFolder);
  batches[1].steps.push({ op: "finish", path: "absent", mode: 0o644, size: 1, digest: sha256("x"), chunks: [] });
  const answered = signal();
  const { done, made } = restoring(batches, async (step, deliver) => {
    if (step === 2) return deliver().finally(answered.give);
    if (step === 3) await answered.given;
    return deliver();
  });
  await expect(done).rejects.toMatchObject({ code: "content_corrupt" });
  expect(made()).toEqual(["1", "2"]);
});

test("a batch that is delivered again after the next one is no failure", async () => {
  const [second, third] = [signal(), signal()];
  let repeated: unknown;
  const { done, made } = restoring(NAMES.map(makeFolder), async (step, deliver) => {
    if (step === 3) return second.given.then(deliver).finally(third.give);
    if (step !== 2) return deliver();
    await deliver().finally(second.give);
    await third.given;
    return deliver().catch((error) => {
      repeated = error;
      throw error;
    });
  });
  await done;
  expect(repeated).toMatchObject({ code: "fenced" });
  expect(made()).toEqual(NAMES);
});

test("a runner that does not say that it applied a batch gets one at a time", async () => {
  const { done, sent } = restoring(NAMES.map(makeFolder), (_, deliver) => deliver().then(() => ({ reply: {} })));
  await done;
  expect(sent).toEqual(NAMES);
});
