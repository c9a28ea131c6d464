import { failureOf } from "../../../common/errors.js";
import { readerOf } from "../../../exporters/directory/scan/scan.js";
import { NO_BODY } from "../../../exporters/format/frame.js";
import type { RunnerConfig } from "../config.js";
import { copyAside, type InstantParts, scanPaused } from "../processes/instant.js";
import type { Ending, Seal, Status } from "../protocol.js";
import { type Claim, familyOf, type Records } from "../state/records.js";
import { decodeNodes, listSkipped, type Trees } from "../state/trees.js";
import { assertWorkspace } from "../state/workspace.js";
import { isAlive, ownIdentity } from "../system/processes.js";
import { Leftovers } from "./leftovers.js";
import { judgeOutput } from "./outputs.js";
import { previewOf } from "./preview.js";

/** The marks of the claims that this process supervises. A process outlives its claims, so its pid is not enough. */
export const supervised = new Set<string>();

/** Turns a claim into a seal, for its supervisor or for whoever looks after that has died. */
export class Sealer {
  readonly #config: RunnerConfig;
  readonly #records: Records;
  readonly #trees: Trees;
  readonly #parts: InstantParts;

  constructor(config: RunnerConfig, parts: InstantParts) {
    this.#config = config;
    this.#records = parts.records;
    this.#trees = parts.trees;
    this.#parts = parts;
  }

  /** The status where it can be told without the lock: sealed, or running under a live supervisor. */
  peek(key: string): Status | undefined {
    const seal = this.#records.read(`${key}.seal`);
    if (seal) return { state: "sealed", seal };
    const claim = this.#records.read(`${key}.claim`);
    if (!claim || this.#records.read(`${key}.unsealed`)) return undefined;
    const alive = claim.supervisor === ownIdentity() ? supervised.has(claim.mark) : isAlive(claim.supervisor);
    return alive ? { state: "running" } : undefined;
  }

  /** The status of a claimed operation, sealing it first if nobody else will. Needs the lock. */
  async settle(key: string): Promise<Status | undefined> {
    const known = this.peek(key);
    const claim = this.#records.read(`${key}.claim`);
    if (known || !claim) return known;
    return this.seal(key, claim, this.#records.read(`${key}.ending`) ?? (await this.#recordLoss(key, claim)));
  }

  /** Needs the lock. */
  async seal(key: string, claim: Claim, ending: Ending): Promise<Status> {
    const failed = this.#records.read(`${key}.unsealed`);
    if (failed?.final) return { state: "unsealed", ending, problem: failed.problem };
    try {
      return { state: "sealed", seal: await this.#publish(key, claim, ending) };
    } catch (error) {
      const problem = failureOf(error, "seal_failed");
      this.#parts.pause.end();
      this.#records.write(`${key}.unsealed`, { problem, final: false });
      return { state: "unsealed", ending, problem };
    }
  }

  async #publish(key: string, claim: Claim, ending: Ending): Promise<Seal> {
    const records = this.#records;
    assertWorkspace(this.#config);
    // An excluded file that a refused action named stays out of the tree, or the next restore would remove it.
    const named = ending.exit.kind === "refused" ? [] : claim.named;
    const { pause, table } = this.#parts;
    await pause.begin();
    const scan = await scanPaused(this.#parts, {
      ...claim.scope,
      include: [...claim.scope.include, ...named],
      partial: true,
    });
    const before = records.read(`${key}.snapshot`);
    const reader = readerOf(scan).including(decodeNodes(records.readBytes(`${key}.before`) ?? NO_BODY));
    const outputs: Seal["outputs"] = [];
    for (const path of claim.outputs) outputs.push(await judgeOutput(reader, before, scan.tree, path));
    const baseNodes = this.#trees.nodesOf(claim.base.node);
    const preview = await previewOf(this.#config.workspace, claim.base, baseNodes, scan).catch(() => NO_BODY);
    if (await copyAside(this.#parts, "seal", scan, claim.base.digest)) pause.end();
    const { isolation, alongside } = claim;
    const seal: Seal = {
      ...ending,
      tree: scan.tree,
      isolation,
      outputs,
      skipped: listSkipped(scan),
      alongside,
      ...table.report(),
    };
    this.#trees.keep("seal", scan);
    if (preview.length > 0) records.writeBytes(`${key}.preview`, preview);
    records.write(`${key}.seal`, seal);
    return seal;
  }

  async #recordLoss(key: string, claim: Claim): Promise<Ending> {
    const records = this.#records;
    if (records.readTicket()?.key === key) records.voidTicket();
    const around = {
      workspace: this.#config.workspace,
      confined: claim.isolation === "bubblewrap",
      outputs: claim.named,
    };
    const leftovers = new Leftovers(familyOf(records, key, claim), around);
    // The secrets died with the supervisor, so a command line could not be cleared of them.
    const killed = await leftovers.end(claim.hasSecrets ? undefined : (line) => line);
    records.ballast.releaseIfLow();
    const log = (stream: string): Ending["logs"]["stdout"] => {
      const kept = records.sizeOf(`${key}.${stream}`) ?? 0;
      return { written: kept, kept };
    };
    const logs = { stdout: log("stdout"), stderr: log("stderr") };
    const ending: Ending = { exit: { kind: "lost" }, startedAt: claim.startedAt, endedAt: Date.now(), logs, killed };
    records.write(`${key}.ending`, ending);
    return ending;
  }
}
