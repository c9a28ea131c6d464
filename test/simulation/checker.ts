import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { sha256 } from "../../exporters/format/digest.js";
import type { TreeRef } from "../../exporters/format/tree.js";
import type { Choice } from "../../service/api/requests.js";
import type { Context } from "../../service/app/context.js";
import { recordKey } from "../../service/ledger/records.js";
import type { OperationRow } from "../../service/ledger/tables.js";
import { Edits } from "./edits.js";
import { mergedByLine, NOTES, Relatives } from "./merges.js";
import { ROWS } from "./processes.js";
import type { Box, Files, Run, Witness } from "./provider.js";

/** A database and its log, which merge as one. */
export const FAMILY = ["a", "a-wal"];
const GIVEN_UP = ["abandoned", "superseded"];

/** A database that is imported without its log takes the old log away. */
function overlaid(base: Files, brought: Files): Files {
  const kept = Object.entries(base).filter(([path]) => !(FAMILY[0] in brought && FAMILY.includes(path)));
  return { ...Object.fromEntries(kept), ...brought };
}

/**
 * Holds the service to its promises. What each version should contain is worked out from what the actions did on
 * their disks, and never from what the service stored.
 */
export class Checker implements Witness {
  readonly runs: Run[] = [];
  readonly branches = new Set<string>();
  /** The files of each uploaded tree, by its root node, and of each import from a workspace, by its prefix. */
  readonly uploads = new Map<string, Files>();
  readonly edits = new Edits();
  /** What each person who asked for a merge chose, and the version that they had seen. */
  readonly choices = new Map<string, { sides: Record<string, Choice>; seen: number }>();
  /** What a sandbox held before it first answered, which P4 does not cover. */
  readonly beforeFirstAnswer = new Set<string>();
  readonly relatives = new Relatives((workspace) => this.history(workspace));
  readonly #histories = new Map<string, Files[]>();
  /** What each operation that has a stored result should have stored. */
  readonly #results = new Map<string, Files>();
  readonly #landed = new Set<string>();
  readonly #completed = new Set<string>();
  readonly #everStored = new Set<string>();
  readonly #toCheck: (() => Promise<void>)[] = [];
  #recordsDeleted = 0;
  #recordsOwedAgain = 0;

  /** `context` belongs to a service that no fault touches. `query` reads the ledger directly. */
  constructor(
    private readonly context: Context,
    private readonly query: (sql: string) => Record<string, string>[],
    private readonly wasRolledBack: (sandbox: string) => boolean,
  ) {}

  reached(branch: string) {
    this.branches.add(branch);
  }

  happened(effect: string) {
    if (effect === "delete journal") this.#recordsDeleted++;
    if (effect === "journal.unsent") this.#recordsOwedAgain++;
  }

  /** Removing a damaged record can hit its repaired copy. If the remover then fails to say so, only a scrub notices. */
  get mayLackRecords() {
    return this.#recordsDeleted > this.#recordsOwedAgain;
  }

  fail(message: string) {
    this.#toCheck.push(async () => assert.fail(message));
  }

  runsOf(operation: string): Run[] {
    return this.runs.filter((run) => run.operation === operation);
  }

  history(workspace: string): Files[] {
    if (!this.#histories.has(workspace)) this.#histories.set(workspace, [{}]);
    return this.#histories.get(workspace);
  }

  operation(id: string): Promise<OperationRow> {
    return this.context.ledger.db.selectFrom("operations").selectAll().where("id", "=", id).executeTakeFirstOrThrow();
  }

  started(run: Run) {
    this.runs.push(run);
    this.#toCheck.push(async () => {
      const { id, state, effect, workspace, baseVersion, request, approval } = await this.operation(run.operation);
      assert.equal(this.runsOf(id).length, 1, `P2: ${id} ran twice`);
      assert.notEqual(effect, "none", `P2: ${id} ran while its effect was none`);
      // A launch can arrive after its operation was given up, when the sandbox is idle and so is given drift.
      const seen = Object.entries(run.saw).filter(([path]) => !(GIVEN_UP.includes(state) && path.startsWith("drift-")));
      assert.deepEqual(
        Object.fromEntries(seen),
        this.history(workspace)[baseVersion],
        `P3: ${id} did not see its base`,
      );
      assert.ok(!request.requireApproval || (approval.by && approval.used), `P5: ${id} ran unapproved`);
    });
  }

  erased(box: Box, files: Files) {
    // What an old disk brings back was lost by the provider, and so is the fence that guards it.
    if (box.suffered.has("rollback")) return;
    const only = Object.keys(files).filter(
      (path) => !this.#everStored.has(files[path]) && !this.beforeFirstAnswer.has(files[path]),
    );
    if (only.length === 0) return;
    const users = this.query("select sandboxId, state from operations").filter((row) => row.sandboxId === box.name);
    if (users.some(({ state }) => GIVEN_UP.includes(state))) this.reached("unexported work given up");
    else this.fail(`P4: the only copy of ${only} was erased from ${box.name}`);
  }

  /** After every effect. */
  async check(ledgerChanged: boolean) {
    for (const check of this.#toCheck.splice(0)) await check();
    if (!ledgerChanged) return;
    assert.deepEqual(this.query("select rule from tripped"), []);
    for (const { id, state, outcome } of this.query(
      "select id, state, outcome from operations where resultTree is not null",
    )) {
      if (!this.#results.has(id)) await this.#checkResult(await this.operation(id));
      if (outcome && !this.#landed.has(id)) await this.#checkLanding(await this.operation(id));
      if (state === "completed" && !this.#completed.has(id)) this.#checkCompletion(id);
    }
  }

  /** Everything that the ledger says is stored can be read from the store now. */
  async audit() {
    const { ledger, store } = this.context;
    const read = new Map<string, Files>();
    const filesOf = async (tree: TreeRef) => {
      if (!read.has(tree.node)) read.set(tree.node, await this.filesOf(tree));
      return read.get(tree.node);
    };
    for (const { id, name, head } of await ledger.db.selectFrom("workspaces").selectAll().execute()) {
      assert.equal(head, this.history(name).length - 1, `P9: ${name} has a version that no operation made`);
      const versions = await ledger.db.selectFrom("versions").selectAll().where("workspaceId", "=", id).execute();
      assert.ok(head === 0 || versions.some(({ version }) => version === head), `${name} has lost its head`);
      for (const { version, tree } of versions) {
        assert.deepEqual(await filesOf(tree), this.history(name)[version], `P1: version ${version} of ${name}`);
      }
    }
    for (const row of await ledger.db.selectFrom("operations").selectAll().execute()) {
      const [run] = this.runsOf(row.id);
      // A file action that is refused at the last moment has begun, but changed nothing.
      const refused = row.request.kind !== "exec" && row.execution?.error && isDeepStrictEqual(run?.saw, run?.left);
      assert.ok(row.effect !== "none" || !run || refused, `P2: ${row.id} ran, and says that it did not`);
      if (run && row.effect !== "none" && !row.open && !GIVEN_UP.includes(row.state)) {
        assert.ok(this.#results.has(row.id), `P4: ${row.id} ran and ended, and what it left was not stored`);
      }
      if (row.resultTree) {
        assert.ok(row.handoff || row.salvage, `P9: what ${row.id} left is not in the head, in salvage or in a hold`);
      }
      assert.notEqual(row.error?.code, "base_pruned", `retention took the merge base of ${row.id}`);
      if (row.source && row.error?.code === "content_missing") {
        const kept = this.query("select workspaceId || ' ' || version as name from versions").map(({ name }) => name);
        const source = `${row.source.workspaceId} ${row.source.version}`;
        assert.ok(!kept.includes(source), `${row.id} could not import a version that is kept`);
      }
      if (row.pruned) this.reached("result pruned");
      if (row.pruned || !row.resultTree) continue;
      assert.deepEqual(await filesOf(row.resultTree), this.#results.get(row.id), `P1: the result of ${row.id}`);
      if (row.logTree) await filesOf(row.logTree);
    }
    for (const { seq, digest } of this.query("select seq, digest from journal where body is null")) {
      const stored = await store.read(recordKey(Number(seq)));
      assert.equal(stored && sha256(stored), digest, `P7: record ${seq} is not in the store`);
    }
  }

  async filesOf(tree: TreeRef): Promise<Files> {
    const content = this.context.content("default").uncached();
    const files = [];
    for await (const { path, entry } of content.reader.walk(tree)) if (entry.type === "file") files.push([path, entry]);
    const objects = await content.read(files.flatMap(([, { size, digest }]) => (size > 0 ? digest : [])));
    return Object.fromEntries(files.map(([path, { digest }]) => [path, objects.get(digest)?.toString("latin1") ?? ""]));
  }

  async #checkResult({ id, request, workspace, baseVersion, resultTree, execution }: OperationRow) {
    const stored = await this.filesOf(resultTree).catch((error) => assert.fail(`P1: ${id}: ${error.message}`));
    const history = this.history(workspace);
    let expected = this.runsOf(id)[0]?.left ?? history[baseVersion];
    if (request.kind === "import")
      expected = overlaid(history[baseVersion], this.uploads.get(request.tree ?? request.prefix));
    if (execution && !execution.error) expected = this.edits.appliedTo(history[baseVersion], request) ?? expected;
    if (request.kind === "revert") expected = history[request.version];
    // Nobody ran it: `erased` is what checks that drift is kept. A merge is checked as it lands.
    if (request.kind === "checkpoint" || request.kind === "merge") expected = stored;
    assert.deepEqual(stored, expected, `P1: ${id} stored other bytes than it wrote`);
    this.#results.set(id, expected);
    for (const bytes of Object.values(stored)) this.#everStored.add(bytes);
  }

  /** Merges path by path and a family as one, and expects the head to agree. */
  async #checkLanding(operation: OperationRow) {
    const { id, workspace, workspaceId, baseVersion, handoff, request, sandboxId, mergedFrom: from } = operation;
    this.#landed.add(id);
    if (!handoff) return;
    const history = this.history(workspace);
    const head = history.at(-1);
    const base = from
      ? this.relatives.baseOf(workspace, history.length - 1, from.workspace, from.version)
      : history[baseVersion];
    const result = from ? this.history(from.workspace)[from.version] : this.#results.get(id);
    const workspaces = this.context.ledger.db.selectFrom("workspaces").select(["head", "tree", "settings"]);
    const now = await workspaces.where("id", "=", workspaceId).executeTakeFirstOrThrow();
    const landed = now.head < history.length ? head : await this.filesOf(now.tree);
    const merger = this.query(
      "select operationId, by from resolutions join holds on digest = holdDigest where action = 'merge'",
    ).find(({ operationId }) => operationId === id);
    const paths = Object.keys({ ...base, ...head, ...result, ...landed });
    if (request.kind === "checkpoint") {
      // Only drift and rows are ever written between turns here, so anything else would be an action's salvage.
      const changed = paths.filter(
        (path) => landed[path] !== head[path] && !path.startsWith("drift-") && !path.startsWith(ROWS),
      );
      if (!this.wasRolledBack(sandboxId)) assert.deepEqual(changed, [], `checkpoint ${id} made salvage the head`);
      this.reached("checkpointed");
    } else if (!base) {
      this.reached("crossed merges");
    } else {
      const byLine = now.settings.merge === "lines" && !(request.kind === "exec" && request.approvalPaths);
      const rules = { byLine, notes: handoff.merge?.notes ?? [], chosen: this.choices.get(merger?.by) };
      const isFamily = FAMILY.every((path) => paths.includes(path));
      const units = paths.filter((path) => !isFamily || !FAMILY.includes(path)).map((path) => [path]);
      for (const unit of isFamily ? [FAMILY, ...units] : units) {
        this.#checkUnit(id, unit, { base, head, result, landed }, history, rules);
      }
    }
    if (request.kind === "write" && request.ifDigest && !merger && now.head === history.length) {
      assert.equal(`sha256:${sha256(head[request.path] ?? "")}`, request.ifDigest, `P9: ${id} replaced unread bytes`);
    }
    if (handoff.merge) this.reached("merged");
    if (merger?.by === "agent") this.reached("ended by its submitter");
    if (now.head < history.length) return;
    history.push(landed);
    // A merge can make bytes that no operation left.
    for (const bytes of Object.values(landed)) this.#everStored.add(bytes);
    if (from) this.relatives.merged(workspace, now.head, from.version);
    if (from) this.reached(`merged from ${from.workspace}`);
  }

  #checkUnit(id: string, unit: string[], trees: Record<string, Files>, history: Files[], { byLine, notes, chosen }) {
    const of = (files: Files) => JSON.stringify(unit.map((path) => files[path]));
    const [base, head, result, landed] = [trees.base, trees.head, trees.result, trees.landed].map(of);
    const contested = result !== base && head !== base && result !== head;
    const right = contested ? [] : [result !== base ? result : head];
    const choice = chosen?.sides[unit[0]];
    if (choice === "head" || choice === "operation") right.push(choice === "head" ? head : result);
    if (choice?.content) right.push(JSON.stringify([choice.content]));
    const named = notes.find(({ path }) => path === unit[0])?.kept;
    if (contested && unit[0] === NOTES && (choice ? choice === "lines" : byLine)) {
      const merged = mergedByLine(trees.base[NOTES], trees.result[NOTES], trees.head[NOTES]);
      assert.ok(merged && trees.landed[NOTES] === merged, `P9: ${id} lost a line of ${NOTES}`);
      assert.equal(named, "both", `${id} does not name the file that it merged by line`);
      return this.reached(choice ? "lines chosen" : "merged by line");
    }
    if (named === "given") this.reached("content given");
    assert.ok(right.includes(landed), `P9: ${id} lost an update to ${unit}`);
    if (!contested) return;
    if (unit.length > 1) this.reached("family chosen");
    if (landed !== head) assert.equal(of(history[chosen.seen]), head, `P9: ${id} overwrote an unseen ${unit}`);
  }

  #checkCompletion(id: string) {
    this.#completed.add(id);
    const unsent = this.query("select body from journal where body is not null");
    const own = unsent.filter(({ body }) => body.includes(`"id":"${id}"`));
    assert.ok(own.length === 0 || this.#recordsDeleted > 0, `P1: ${id} is completed before the store has its records`);
    const [{ request }] = this.query("select id, request from operations").filter((row) => row.id === id);
    const { kind, from } = JSON.parse(request);
    this.reached(`completed ${kind}${kind === "import" && from ? " from a workspace" : ""}`);
    const acts = !["import", "revert", "merge", "checkpoint"].includes(kind);
    assert.equal(this.runsOf(id).length, Number(acts), `${id} is completed, and did not run once`);
  }
}
