import { join as shellWords } from "shlex";
import { carriedInWords } from "../../api/carried-words.js";
import { writersFirst } from "../../api/killed.js";
import { describeIncoming, describeNote } from "../../api/merge-words.js";
import type { Binding, Execution, ImportSource, Operation } from "../../api/operation.js";
import { hasEnded, startedProcess } from "../../api/states.js";
import { typedBy } from "../../api/typed.js";
import { age, clipped, columns, count, fields, indented, size, some, table, tableOf } from "./format.js";
import { holdLines } from "./holds.js";

const EFFECTS = {
  none: "none: nothing ran",
  possible: "possible: it may have run",
  occurred: "occurred",
};

const SALVAGE_STATES = {
  pending: "What its sandbox holds is still to be stored as salvage.",
  stored: "What its sandbox held is kept as salvage.",
  none: "There is no salvage: nothing was stored from its sandbox.",
};

export function operationTable(operations: Operation[]): string[] {
  const rows = operations.map((operation) => [
    operation.id,
    operation.blockedBy.length > 0 ? "blocked" : operation.state + (operation.approval?.stale ? ", stale" : ""),
    operation.workspace,
    operation.task,
    operation.handoff?.version ?? (operation.salvage || operation.salvagedAs?.operation ? "salvage" : null),
    age(operation.createdAt),
    clipped(operation.summary, 60),
  ]);
  return tableOf(
    operations,
    ["OPERATION", "STATE", "WORKSPACE", "TASK", "VERSION", "AGE", "REQUEST"],
    rows,
    "No operations.",
  );
}

export function approvalTable(operations: Operation[]): string[] {
  const rows = operations.map(({ id, workspace, task, submittedBy, approval, summary }) => [
    id,
    workspace,
    task,
    submittedBy,
    approval?.stale ? "stale" : approval?.expiresAt,
    clipped(summary, 60),
  ]);
  return table(["OPERATION", "WORKSPACE", "TASK", "BY", "EXPIRES", "REQUEST"], rows, "Nothing awaits approval.");
}

/** How it stands, and the command to run next. */
export function outcomeLines(operation: Operation): string[] {
  const omissions = operation.execution ? omissionLines(operation.execution).map((line) => `Warning: ${line}`) : [];
  const news = [...(operation.incoming ? describeIncoming(operation.incoming) : []), ...omissions];
  if (operation.hold && operation.state === "held") return [...news, ...holdLines(operation.hold)];
  const byLine = operation.handoff?.merge?.notes.filter(({ rule }) => rule === "lines") ?? [];
  if (byLine.length > 0) news.push(`Merged by line: ${some(byLine.map(({ path }) => path))}`);
  for (const { path, detail } of operation.handoff?.merge?.notes ?? []) if (detail) news.push(`${path}: ${detail}`);
  return [...news, headline(operation), ...processLines(operation), ...fields({ "Next:": nextCommands(operation) })];
}

function processLines(operation: Operation): string[] {
  const started = startedProcess(operation);
  return started ? [`It started the process ${started.name} (${started.id}).`] : [];
}

/** What the action started or made that its result lacks. */
function omissionLines({ killed, skipped }: Execution): string[] {
  const processes = writersFirst(killed).map(
    ({ command, writing = [] }) =>
      clipped(command, 200) + (writing.length > 0 ? ` (still writing ${some(writing)})` : ""),
  );
  return [
    ...(killed.length > 0
      ? [`killed ${count(killed.length, "leftover process", "leftover processes")}: ${some(processes)}`]
      : []),
    ...(skipped.length > 0 ? [`skipped ${some(skipped.map(({ path, type }) => `${path} (${type})`))}`] : []),
  ];
}

function headline(operation: Operation): string {
  const { id, workspace, state, handoff, error, blockedBy, salvage, effect } = operation;
  if (blockedBy.length > 0) return `${id} has not started: ${workspace} is held by ${some(blockedBy)}.`;
  if (operation.approval?.stale) return `${id} can no longer be approved: ${operation.approval.staleReason}.`;
  if (state === "awaiting_approval")
    return `${id} is awaiting approval by someone other than ${operation.submittedBy}.`;
  if (!hasEnded(operation)) return `${id} is ${state}.`;
  const changed = handoff?.version !== operation.baseVersion;
  const result = handoff
    ? ` ${workspace} ${changed ? "has" : "stays at"} version ${handoff.version}, verified (${size(handoff.bytesUploaded)} uploaded).`
    : salvage && " Its files are kept as salvage; the head did not move.";
  const why = error ? `: ${error.message} [${error.code}]` : "";
  if (operation.salvagedAs) return `${id} ${state}${why}. ${SALVAGE_STATES[operation.salvagedAs.state]}`;
  return `${id} ${state}${why}.${result || (effect === "none" ? " It had no effect." : "")}`;
}

function nextCommands(operation: Operation): string[] {
  const { id, workspace, state, request } = operation;
  if (operation.blockedBy.length > 0) return [`handoff holds -w ${workspace}`, `handoff wait ${id}`];
  if (operation.approval?.stale) return [`handoff cancel ${id}  # or reject it; then submit it again`];
  if (state === "awaiting_approval") return [`handoff show ${id}`];
  if (!hasEnded(operation)) return [`handoff wait ${id}`];
  if (operation.supersededBy) return [`handoff show ${operation.supersededBy}`, ...salvageCommands(operation)];
  if (operation.error?.code === "target_exists" && "overwrite" in request)
    return ["the same command with --overwrite, to replace what is there"];
  if (operation.error?.code === "target_changed" && (request.kind === "write" || request.kind === "edit")) {
    const file = `${shellWords([request.path])} -w ${workspace}`;
    return [`handoff digest ${file}`, `handoff cat ${file}  # make your change to what it holds now`];
  }
  const started = startedProcess(operation);
  if (started) {
    const which = `${started.name} -w ${workspace}${operation.task === "main" ? "" : ` --task ${operation.task}`}`;
    const hasPort = request.kind === "start" && request.port !== undefined;
    return [
      ...(hasPort ? [`handoff preview ${which}`] : []),
      `handoff logs --process ${which}`,
      `handoff stop ${which}`,
    ];
  }
  if (operation.salvagedAs || (operation.salvage && (request.kind === "exec" || state === "abandoned"))) {
    return salvageCommands(operation);
  }
  const made = request.kind === "exec" && operation.handoff && operation.handoff.version !== operation.baseVersion;
  return made ? [`handoff pull DIR -w ${workspace}`] : [];
}

function salvageCommands({ id, salvage, salvagedAs }: Operation): string[] {
  if (salvagedAs?.state === "pending") return [`handoff wait ${id}`];
  const holder = salvage ? id : salvagedAs?.operation;
  return holder ? [`handoff diff --operation ${holder}`, `handoff pull DIR --operation ${holder}`] : [];
}

/** Everything about one operation. `proposal` is the change that an approver is asked to allow. */
export function operationDetails(operation: Operation, proposal: string[]): string[] {
  const { id, error, waiting, approval, execution, handoff, salvage, salvagedAs, review, hold, binding } = operation;
  const summary = fields({
    Operation: id,
    Request: operation.summary,
    Workspace: `${operation.workspace}, task ${operation.task}`,
    Submitted: `${operation.createdAt} by ${operation.submittedBy}`,
    State: operation.state + (operation.cancelRequested && !hasEnded(operation) ? ", cancelling" : ""),
    Error: error && `${error.message} [${error.code}]`,
    Waiting: waiting && `${waiting.message} [${waiting.code}]`,
    "Blocked by": operation.blockedBy,
    Effect: EFFECTS[operation.effect],
    Base: operation.baseVersion !== null && `version ${operation.baseVersion}`,
    From: operation.mergedFrom && `version ${operation.mergedFrom.version} of ${operation.mergedFrom.workspace}`,
    Incoming: operation.incoming && describeIncoming(operation.incoming),
    Source: operation.source && sourceLines(operation.source),
    Digest: operation.operationDigest,
    Approval: approval && (approval.by ? `${approval.at} by ${approval.by}` : `expires ${approval.expiresAt}`),
    Stale: approval?.stale && `${approval.staleReason}, so it can no longer be approved`,
    Execution: execution && executionLines(execution),
    Handoff: handoff && [
      `version ${handoff.version}, verified ${handoff.verifiedAt}, ${size(handoff.bytesUploaded)} uploaded`,
      handoff.treeDigest,
      handoff.merge && `merged with version ${handoff.merge.head}`,
      ...(handoff.merge?.notes.map((note) => `${note.path}: ${describeNote(note)}`) ?? []),
    ],
    Salvage: salvage && [`verified ${salvage.verifiedAt}`, salvage.treeDigest],
    "Salvaged as": salvagedAs && [SALVAGE_STATES[salvagedAs.state], salvagedAs.operation],
    Availability: availabilityLines(operation),
    Review: review && [`${review.verdict} by ${review.by}, ${review.at}`, review.note],
    Supersedes: operation.supersedes,
    "Superseded by": operation.supersededBy,
  });
  if (hold) return [...summary, "", ...holdLines(hold)];
  if (operation.state !== "awaiting_approval" || !binding) {
    return [...summary, ...fields({ "Next:": nextCommands(operation) })];
  }
  const next = approval?.stale
    ? nextCommands(operation)
    : [`handoff approve ${id} --digest ${operation.operationDigest}`, `handoff reject ${id}`];
  const covered = indented([...bindingLines(binding), ...inputLines(operation), ...proposal]);
  return [...summary, "", "The digest covers:", ...covered, "", ...fields({ "Next:": next })];
}

function sourceLines({ workspace, version, tag, operation, path, digest }: ImportSource): string[] {
  const tree = version === null ? `what ${operation} left` : `version ${version}${tag ? ` (${tag})` : ""}`;
  return [`${path === "." ? "all" : path} of ${workspace}, ${tree}`, digest];
}

function inputLines(operation: Operation): string[] {
  const typed = typedBy(operation);
  return typed ? [typed.isBase64 ? "Input, in base64:" : "Input:", ...indented(typed.text.split(/(?<=\n)/))] : [];
}

function executionLines(execution: Execution): string[] {
  const { outcome, exitCode, signal, sandbox, proof, logs } = execution;
  const seconds = (Date.parse(execution.endedAt) - Date.parse(execution.startedAt)) / 1000;
  const exited = exitCode === null ? "" : `, exit code ${exitCode}`;
  const ending = signal ? `, signal ${signal}` : exited;
  const place = `${execution.sandboxFresh ? "fresh" : "reused"} sandbox ${sandbox} of ${execution.environment}`;
  return [
    `${outcome}${ending}, ${seconds.toFixed(1)} s`,
    sandbox && `${place}, isolation: ${execution.isolation}`,
    execution.carried && `carried paths: ${carriedInWords(execution.carried)}`,
    ...execution.outputs.map(({ path, digest, size: bytes, fresh }) =>
      digest ? `output ${path}: ${fresh ? "fresh" : "not fresh"}, ${size(bytes)}, ${digest}` : `output ${path}: absent`,
    ),
    execution.process && `process ${execution.process.name} (${execution.process.id})`,
    execution.alongside?.length && `alongside ${some(execution.alongside.map(({ name }) => name))}`,
    proof && `${proof.tolerated} tolerated on fresh outputs. ${proof.limit}`,
    (logs?.stdout.truncated || logs?.stderr.truncated) && "the log keeps only its head and tail",
    ...omissionLines(execution),
  ].filter((line): line is string => Boolean(line));
}

export function availabilityLines({ availability }: Operation): string[] {
  if (!availability) return [];
  const { status, checkedAt, by, store, tenant, outputs, damaged } = availability;
  return [
    `${status}, checked ${checkedAt} by ${by}`,
    `in ${store}, for tenant ${tenant}`,
    ...outputs.map((output) => `output ${output.path}: ${output.status}; at the head: ${output.atHead}`),
    ...damaged.map((path) => `damaged: ${path}`),
  ];
}

function bindingLines({ tenant, workspace, task, kind, parameters, environment, targets, carried }: Binding): string[] {
  const pairs = (values: Record<string, unknown>): string[] =>
    columns(Object.entries(values).map(([name, value]) => [name, JSON.stringify(value)]));
  // A write's content is shown as a diff, and can be megabytes long.
  const { content, ...rest } = parameters;
  return fields({
    Action: `${kind} in ${tenant}/${workspace}, task ${task}`,
    Parameters: pairs(typeof content === "string" ? { ...rest, content: clipped(content, 200) } : parameters),
    Environment: environment && pairs(environment),
    Carried: carried && [carried.paths.join("  "), carried.digest ?? "no copy"],
    Targets: columns(targets.map(({ path, type, mode, digest }) => [path, type, mode?.toString(8), digest])),
    Results: columns(
      targets.flatMap(({ path, result }) => (result === undefined ? [] : [[path, result ?? "removed"]])),
    ),
  });
}
