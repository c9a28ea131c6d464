# Generated from OpenAPI by `npm run generate:python`. Do not edit.
"""What the service answers."""

from typing import Any, Literal

from pydantic import SkipValidation

from ._model import Model


class WorkspaceSettingsApproval(Model):
    required: (
        list[
            SkipValidation[
                Literal[
                    "exec",
                    "start",
                    "input",
                    "write",
                    "edit",
                    "patch",
                    "copy",
                    "move",
                    "delete",
                    "checkpoint",
                    "revert",
                    "import",
                    "merge",
                ]
            ]
        ]
        | None
    ) = None
    ttl_seconds: float | None = None


class WorkspaceSettingsRetention(Model):
    keep_versions: int | None = None
    keep_days: float | None = None


class WorkspaceSettings(Model):
    environment: str | None
    """Null: the service's default."""
    approval: WorkspaceSettingsApproval | None
    exclude: list[str]
    carry: list[str]
    """Paths that are in no version, and are copied to the task's next sandbox."""
    carry_across_environments: bool
    """Whether home paths and native code go to another environment too."""
    cache: list[str]
    merge: SkipValidation[Literal["paths", "lines"]]
    """With `lines`, text files and git repositories merge."""
    resolver: SkipValidation[Literal["operator", "submitter"]]
    """With `submitter`, an agent may end a conflict of its own."""
    retention: WorkspaceSettingsRetention | None


class WorkspaceForkedFrom(Model):
    workspace: str
    version: int


class Workspace(Model):
    id: str
    """Differs from that of a deleted workspace of the same name."""
    name: str
    head: int
    """0 until the first version."""
    tree_digest: str
    files: int
    bytes: int
    settings: WorkspaceSettings
    forked_from: WorkspaceForkedFrom | None
    created_at: str


class Deletion(Model):
    workspaces: list[str]
    surviving_forks: list[str]
    """Forks, and workspaces that merged it, that still hold some of its content."""
    imported_by: list[str] | None = None
    """Workspaces that imported some of it, and keep their copies."""
    sandboxes: list[str]


class ListedVersion(Model):
    workspace: str
    version: int
    tree_digest: str
    tree_node: str
    """The root node, for clients that read trees themselves."""
    files: int
    """Files, folders and links."""
    bytes: int
    operation: str | None
    kind: str
    """The operation's kind, `fork`, or `empty` for version 0."""
    by: str
    created_at: str
    change: SkipValidation[Literal["added", "removed", "modified"]] | None = None
    """What this version did to the path."""
    task: str | None = None
    command: str | None = None
    """What its operation did, as one line."""


class Version(Model):
    workspace: str
    version: int
    tree_digest: str
    tree_node: str
    """The root node, for clients that read trees themselves."""
    files: int
    """Files, folders and links."""
    bytes: int
    operation: str | None
    kind: str
    """The operation's kind, `fork`, or `empty` for version 0."""
    by: str
    created_at: str


class CarriedCopy(Model):
    workspace: str
    task: str
    digest: str
    files: int
    """Files, folders and links."""
    bytes: int
    environment: str
    """Where it was made."""
    stored_at: str


class Discarded(Model):
    copy_: CarriedCopy | None
    sandbox: str | None
    """The task's sandbox, which is released without storing another."""


class Tag(Model):
    workspace: str
    name: str
    version: int
    moved_from: int | None
    """The version that it named before its last move."""
    by: str
    at: str


class SubmittedRequest(Model):
    kind: str


class OperationBindingTarget(Model):
    path: str
    type: str
    mode: int | None
    digest: str | None
    result: str | None = None
    """What an edit or a patch leaves there. Null: nothing."""


class OperationBindingCarried(Model):
    paths: list[str]
    across_environments: bool
    digest: str | None


class OperationBinding(Model):
    tenant: str
    workspace: str
    task: str
    kind: str
    parameters: dict[str, Any]
    environment: dict[str, Any] | None
    targets: list[OperationBindingTarget]
    carried: OperationBindingCarried | None = None


class OperationMergedFrom(Model):
    workspace: str
    version: int


class OperationIncomingHeadBefore(Model):
    ref: str | None
    """Null: detached."""
    commit: str | None


class OperationIncomingHeadAfter(Model):
    ref: str | None
    """Null: detached."""
    commit: str | None


class OperationIncomingHead(Model):
    repository: str
    before: OperationIncomingHeadBefore
    after: OperationIncomingHeadAfter


class OperationIncoming(Model):
    since: str
    """The task's last turn in a sandbox."""
    paths: list[str]
    """The first 100 that differ from how that turn left them, outside .git."""
    more_paths: bool
    """There are more, or they are no longer known."""
    heads: list[OperationIncomingHead]
    """The git repositories whose HEAD moved."""


class ImportSource(Model):
    workspace: str
    workspace_id: str
    version: int | None
    """Null for what an operation left."""
    tag: str | None
    operation: str | None
    """The one that was named, or that made the version."""
    path: str
    type: SkipValidation[Literal["file", "folder", "link"]]
    digest: str


class Failure(Model):
    code: str
    message: str


class OperationApproval(Model):
    digest: str
    expires_at: str
    by: str | None
    at: str | None
    used: bool
    stale: SkipValidation[Literal[True]] | None = None
    """What the digest binds has changed, so approving it will be refused."""
    stale_reason: str | None = None


class ExecutionCarried(Model):
    state: SkipValidation[Literal["restored", "partial", "none", "lost"]]
    """`partial`: it was made in another environment. `none`: the task had no copy. `lost`: it was damaged."""
    digest: str | None
    stored_at: str | None
    reason: str | None
    """What was left out, or why the copy was lost."""


class ExecutionOutput(Model):
    path: str
    digest: str | None
    size: int
    fresh: bool


class ExecutionLogsStdout(Model):
    bytes: int
    truncated: bool


class ExecutionLogsStderr(Model):
    bytes: int
    truncated: bool


class ExecutionLogs(Model):
    stdout: ExecutionLogsStdout
    stderr: ExecutionLogsStderr


class ExecutionProof(Model):
    kind: SkipValidation[Literal["fresh_outputs"]]
    tolerated: str
    outputs: list[str]
    limit: str


class ExecutionKilled(Model):
    pid: int
    command: str
    writing: list[str] | None = None
    """Workspace files that it was still writing."""


class ExecutionSkipped(Model):
    path: str
    type: str


class ExecutionProcess(Model):
    id: str
    name: str


class ExecutionAlongside(Model):
    id: str
    name: str


class Execution(Model):
    outcome: SkipValidation[Literal["succeeded", "failed", "cancelled"]]
    error: Failure | None
    exit_code: int | None
    signal: str | None
    sandbox: str | None
    sandbox_fresh: bool
    carried: ExecutionCarried | None = None
    """The copy of carried paths that its sandbox started with."""
    environment: str | None
    isolation: str | None
    started_at: str
    ended_at: str
    tree_digest: str
    """The tree it left, before any merge."""
    outputs: list[ExecutionOutput]
    logs: ExecutionLogs | None
    proof: ExecutionProof | None
    killed: list[ExecutionKilled]
    skipped: list[ExecutionSkipped]
    process: ExecutionProcess | None = None
    """The process that it started, or left running."""
    alongside: list[ExecutionAlongside] | None = None
    """Processes that were live, and may have written to its tree."""
    on_failure: SkipValidation[Literal["keep"]] | None = None
    """Because of those processes, a failure rolls nothing back."""
    source: ImportSource | None = None


class OperationHandoffMergeNote(Model):
    path: str
    rule: str
    kept: SkipValidation[Literal["operation", "head", "both", "given"]]
    """One side; `both`, where they were merged; or `given`, for content that a resolution brought."""
    detail: str | None = None
    """What became of a repository's branch or commits, as a sentence."""


class OperationHandoffMerge(Model):
    head: int
    notes: list[OperationHandoffMergeNote]


class OperationHandoff(Model):
    version: int
    tree_digest: str
    verified_at: str
    bytes_uploaded: int
    merge: OperationHandoffMerge | None


class OperationSalvage(Model):
    tree_digest: str
    verified_at: str
    bytes_uploaded: int


class OperationSalvagedAs(Model):
    state: SkipValidation[Literal["pending", "stored", "none"]]
    operation: str | None


class AvailabilityOutput(Model):
    path: str
    status: SkipValidation[Literal["available", "missing", "corrupt"]]
    at_head: SkipValidation[Literal["same", "changed", "absent"]]


class Availability(Model):
    status: SkipValidation[Literal["available", "missing", "corrupt"]]
    checked_at: str
    by: str
    store: str
    """Where the bytes are."""
    tenant: str
    workspace: str
    version: int | None
    tree_digest: str
    damaged: list[str]
    """The first 100 paths that cannot be delivered."""
    outputs: list[AvailabilityOutput]


class OperationReview(Model):
    verdict: SkipValidation[Literal["accept", "decline"]]
    tree_digest: str
    by: str
    at: str
    note: str | None


class HoldConflict(Model):
    path: str
    reason: str


class HoldLastLook(Model):
    at: str
    code: str
    message: str


class HoldResolution(Model):
    action: str
    by: str
    at: str
    successor: str | None


class Hold(Model):
    kind: str
    """export_failed, outcome_unknown, artifact_lost, conflict or restored; later releases may add more."""
    digest: str
    allowed: list[SkipValidation[Literal["recover", "re-execute", "abandon", "merge"]]]
    operation: str
    tenant: str | None = None
    """Only in a list that was asked for by `tenant` or `allTenants`."""
    workspace: str
    task: str
    sandbox: str | None
    opened_at: str
    deadline: str | None = None
    """When the provider will destroy its sandbox, and whatever only that has."""
    cause: Failure
    """What is known."""
    stops: SkipValidation[Literal["workspace", "task"]]
    blocks: list[str]
    """Operations waiting behind it."""
    head: int | None = None
    """For a conflict: the version that `cause` and `conflicts` are about."""
    conflicts: list[HoldConflict]
    """At most 1,000 in a `brief` list, once resolved, or while the store is down."""
    conflict_count: int
    """How many there are in all."""
    last_look: HoldLastLook | None
    """Why the latest recovery found nothing."""
    resolution: HoldResolution | None


class Operation(Model):
    id: str
    tenant: str | None = None
    """Only in a list that was asked for by `tenant` or `allTenants`."""
    workspace: str
    task: str
    request: SubmittedRequest
    content_omitted: SkipValidation[Literal[True]] | None = None
    """In a `brief` list: the content in `request` was emptied."""
    summary: str
    """The request in one line."""
    operands: list[str]
    """What the request acts on or runs, such as its paths or its command."""
    state: SkipValidation[
        Literal[
            "queued",
            "awaiting_approval",
            "preparing",
            "running",
            "exporting",
            "held",
            "completed",
            "failed",
            "cancelled",
            "rejected",
            "expired",
            "stale",
            "abandoned",
            "superseded",
        ]
    ]
    effect: SkipValidation[Literal["none", "possible", "occurred"]]
    operation_digest: str | None
    binding: OperationBinding | None
    base_version: int | None
    merged_from: OperationMergedFrom | None = None
    """The version that a merge takes."""
    incoming: OperationIncoming | None = None
    """What changed in the workspace between its task's last turn and its start."""
    source: ImportSource | None = None
    error: Failure | None
    blocked_by: list[str]
    """Held operations that stop this one from starting."""
    waiting: Failure | None
    """A passing fault or limit that it is waiting out."""
    approval: OperationApproval | None
    execution: Execution | None
    handoff: OperationHandoff | None
    salvage: OperationSalvage | None
    """A verified result that did not become the head."""
    salvaged_as: OperationSalvagedAs | None = None
    """For work given up before it was stored: the operation whose salvage has what its sandbox held."""
    availability: Availability | None
    review: OperationReview | None
    hold: Hold | None
    cancel_requested: bool
    supersedes: str | None
    superseded_by: str | None
    submitted_by: str
    created_at: str
    ended_at: str | None


class ApprovalPage(Model):
    total: int
    items: list[Operation]
    next_cursor: str | None


class LogPageNext(Model):
    stdout: int
    stderr: int


class LogPage(Model):
    stdout: str
    stderr: str
    next: LogPageNext
    done: bool


class TreeEntry(Model):
    path: str
    type: SkipValidation[Literal["file", "folder", "link"]]
    mode: int | None
    """Permission bits; null for a link."""
    size: int
    """For a folder, the bytes in all files below it."""
    digest: str
    """For a file, what sha256sum prints."""
    target: str | None
    modified_at: str


class Match(Model):
    path: str
    line: int
    """Counted from 1."""
    text: str
    """The line, without its ending."""
    truncated: SkipValidation[Literal[True]] | None = None
    """`text` is only the part of a long line around the match."""


class DiffEntry(Model):
    path: str
    change: SkipValidation[Literal["added", "removed", "modified"]]
    before: TreeEntry | None
    after: TreeEntry | None
    patch: str | None = None
    """A unified diff, if one was asked for and the text of a file or link changed."""
    patch_omitted: SkipValidation[Literal["binary", "too_large"]] | None = None
    """Why changed bytes have no patch."""


class TreeSummary(Model):
    tree_node: str
    tree_digest: str
    files: int
    bytes: int


class OperationTrees(Model):
    base: TreeSummary | None
    result: TreeSummary | None
    """What it left, before any merge."""
    proposed: TreeSummary | None
    """What it would leave, if that is known before it runs."""
    refusal: Failure | None = None
    """Why it proposes nothing, where it is sure to be refused."""


class MergePreviewFrom(Model):
    workspace: str
    version: int


class MergePreviewConflict(Model):
    path: str
    reason: str


class MergePreviewNote(Model):
    path: str
    rule: str
    kept: SkipValidation[Literal["operation", "head", "both", "given"]]
    """One side; `both`, where they were merged; or `given`, for content that a resolution brought."""
    detail: str | None = None
    """What became of a repository's branch or commits, as a sentence."""


class MergePreview(Model):
    from_: MergePreviewFrom
    head: int
    """The version that it was merged with."""
    up_to_date: bool
    """The source has changed nothing since the merge base."""
    changes: list[DiffEntry]
    """The first 1,000 changes to the head, apart from the conflicts."""
    more_changes: bool
    conflicts: list[MergePreviewConflict]
    """What it would be held for."""
    notes: list[MergePreviewNote]


class ConflictSide(Model):
    entry: TreeEntry
    text: str | None = None
    """Of a UTF-8 file of up to 1 MiB."""


class Conflict(Model):
    path: str
    reason: str
    by_line: bool
    """Whether the choice `lines` would end it."""
    base: ConflictSide | None
    """Null: the path is absent there."""
    operation: ConflictSide | None
    """Null: the path is absent there."""
    head: ConflictSide | None
    """Null: the path is absent there."""
    differences: list[DiffEntry] | None = None
    """With `diff`, unless bytes are lost: from the head's side to the operation's, for all that a choice
    moves."""
    more_differences: bool | None = None


class ConflictPage(Model):
    hold: str
    head: int
    """The version that these conflicts are with. Name it when you choose."""
    total: int
    items: list[Conflict]
    next_cursor: str | None


class EventDataOutput(Model):
    path: str
    digest: str | None
    size: int


class EventData(Model):
    task: str | None = None
    kind: str | None = None
    state: (
        SkipValidation[
            Literal[
                "queued",
                "awaiting_approval",
                "preparing",
                "running",
                "exporting",
                "held",
                "completed",
                "failed",
                "cancelled",
                "rejected",
                "expired",
                "stale",
                "abandoned",
                "superseded",
            ]
        ]
        | None
    ) = None
    code: str | None = None
    version: int | None = None
    tree_digest: str | None = None
    outputs: list[EventDataOutput] | None = None
    by: str | None = None
    digest: str | None = None
    status: SkipValidation[Literal["available", "missing", "corrupt"]] | None = None
    verdict: SkipValidation[Literal["accept", "decline"]] | None = None
    action: SkipValidation[Literal["recover", "re-execute", "abandon", "merge"]] | None = None
    successor: str | None = None
    process: str | None = None
    name: str | None = None
    tag: str | None = None
    moved_from: int | None = None
    sandbox: str | None = None
    environment: str | None = None


class Event(Model):
    cursor: str
    type: SkipValidation[
        Literal[
            "operation.queued",
            "operation.awaiting_approval",
            "operation.preparing",
            "operation.running",
            "operation.exporting",
            "operation.held",
            "operation.failed",
            "operation.cancelled",
            "operation.rejected",
            "operation.expired",
            "operation.stale",
            "operation.abandoned",
            "operation.superseded",
            "operation.completed",
            "operation.approved",
            "operation.cancelling",
            "operation.checked",
            "operation.reviewed",
            "hold.opened",
            "hold.resolved",
            "process.started",
            "process.exited",
            "process.stopped",
            "process.lost",
            "version.created",
            "tag.created",
            "tag.moved",
            "tag.deleted",
            "workspace.created",
            "workspace.updated",
            "workspace.deleted",
            "sandbox.created",
            "sandbox.attached",
            "sandbox.drifted",
            "sandbox.carried",
            "sandbox.released",
            "sandbox.gone",
            "sandbox.detached",
        ]
    ]
    at: str
    workspace: str | None
    operation: str | None
    data: EventData


class WebhookFailing(Model):
    code: str
    message: str
    since: str
    attempts: int


class Webhook(Model):
    id: str
    url: str
    types: list[str] | None
    workspace: str | None
    cursor: str
    """The event after which it goes on."""
    failing: WebhookFailing | None
    """Why its next event has not been delivered."""
    created_by: str
    created_at: str


class CreatedWebhookFailing(Model):
    code: str
    message: str
    since: str
    attempts: int


class CreatedWebhook(Model):
    id: str
    url: str
    types: list[str] | None
    workspace: str | None
    cursor: str
    """The event after which it goes on."""
    failing: CreatedWebhookFailing | None
    """Why its next event has not been delivered."""
    created_by: str
    created_at: str
    secret: str
    """Signs its deliveries. Shown only here."""


class Delivery(Model):
    id: str
    """The webhook-id header, which every attempt for one event repeats."""
    event: str
    """The event's cursor."""
    type: str
    attempt: int
    at: str
    status: int | None
    """The receiver's HTTP status, if it gave one."""
    error: Failure | None
    """Null if the receiver took it."""


class AttestationSignature(Model):
    keyid: str | None = None
    sig: str


class Attestation(Model):
    payload_type: SkipValidation[Literal["application/vnd.in-toto+json"]]
    payload: str
    """An in-toto Statement, in base64."""
    signatures: list[AttestationSignature]


class SigningKey(Model):
    id: str
    """The SHA-256 of the public key in DER, which is an attestation's `keyid`."""
    public_key: str
    """An Ed25519 key, as PEM."""
    current: bool
    """Whether it signs now."""
    created_at: str


class Sandbox(Model):
    id: str
    tenant: str | None = None
    """Only in a list that was asked for by `tenant` or `allTenants`."""
    workspace: str
    task: str
    environment: str
    state: SkipValidation[
        Literal["creating", "running", "stopped", "unreachable", "releasing", "released", "gone", "detached"]
    ]
    attached: bool
    external_id: str | None
    path: str | None
    isolation: str | None
    version: int | None
    """The version it was last synced with."""
    operation: str | None
    """The operation that is using or holding it."""
    held: bool
    retiring: bool
    """It is released as soon as that is safe."""
    waiting: Failure | None
    """Why its release has not finished."""
    discard_loses: list[str] | None = None
    """What `discard` would lose. Only while its release is stuck."""
    salvage: str | None
    """The operation that stored its latest drift."""
    created_at: str
    last_used_at: str
    expires_at: str | None = None
    """When its provider will destroy it, if that is set."""


class Environment(Model):
    name: str
    adapter: str
    default: bool
    removed: SkipValidation[Literal[True]] | None = None
    """The config no longer has it."""


class DrainedSandbox(Model):
    sandbox: str
    tenant: str
    workspace: str
    task: str
    operation: str | None
    """What it waits for, or the salvage stored on release."""
    reason: str | None


class DrainReportPointed(Model):
    tenant: str
    workspace: str


class DrainReportStale(Model):
    tenant: str
    operation: str


class DrainReport(Model):
    environment: str
    to: str | None
    dry_run: bool
    moved: list[DrainedSandbox]
    """Released in this pass, or in a dry run, ready to be."""
    busy: list[DrainedSandbox]
    held: list[DrainedSandbox]
    attached: list[DrainedSandbox]
    """Left alone: they belong to their callers."""
    workspaces: list[str]
    """Pointed at the new environment."""
    stale_approvals: list[str]
    """Operations whose digest names the old environment."""
    pointed: list[DrainReportPointed]
    """`workspaces`, with their tenants."""
    stale: list[DrainReportStale]
    """`staleApprovals`, with their tenants."""


class Process(Model):
    id: str
    name: str
    workspace: str
    task: str
    state: SkipValidation[Literal["running", "paused", "exited", "stopped", "lost"]]
    operation: str
    """The operation that started it."""
    exit_code: int | None
    signal: str | None
    command: list[str]
    port: int | None
    tty: bool
    restart: bool
    """Whether it is started again if it is lost, or stopped by Handoff."""
    restarts: str | None
    """The process that it is a restart of."""
    sandbox: str
    reason: Failure | None
    """Why it is paused, stopped or lost."""
    stored_version: int | None
    """What it wrote is stored up to this version."""
    started_at: str
    ended_at: str | None


class ProcessLogPageNext(Model):
    stdout: int
    stderr: int


class ProcessLogPageSkipped(Model):
    stdout: int
    stderr: int


class ProcessLogPage(Model):
    stdout: str
    stderr: str
    next: ProcessLogPageNext
    done: bool
    skipped: ProcessLogPageSkipped | None = None
    """How many bytes after each offset the log no longer has."""


class Preview(Model):
    url: str
    """Whoever has it reaches the server, with no key. Shown only here."""
    process: str
    port: int
    expires_at: str


class RevokedPreviews(Model):
    revoked: int


class Identity(Model):
    tenant: str
    name: str
    role: SkipValidation[Literal["reader", "agent", "approver", "operator"]]


class ApiKey(Model):
    id: str
    name: str
    tenant: str
    role: SkipValidation[Literal["reader", "agent", "approver", "operator"]]
    created_at: str
    revoked_at: str | None
    expires_at: str | None
    last_used_at: str | None
    """Up to a minute behind."""


class CreatedKey(Model):
    id: str
    name: str
    tenant: str
    role: SkipValidation[Literal["reader", "agent", "approver", "operator"]]
    created_at: str
    revoked_at: str | None
    expires_at: str | None
    last_used_at: str | None
    """Up to a minute behind."""
    key: str
    """Shown only here."""


class Link(Model):
    url: str
    expires_at: str


class Tenant(Model):
    name: str
    workspaces: int
    stored_bytes: int
    """What its content takes in the store now, carried copies included."""
    carried_bytes: int
    """The size of the files in its carried copies, before compression and deduplication."""
    sandboxes: int
    """Those that exist, other than attached ones."""
    queued: int
    """Operations that have not started."""
    running: int
    """Operations that are running or being exported."""
    holds: int
    max_bytes: int | None
    """Of `storedBytes`. Null: no limit."""
    max_sandboxes: int | None
    """Null: the config's `limits.sandboxesPerTenant`."""
    max_queued: int | None
    """Of operations that have not started. Null: no limit."""


class UsageDay(Model):
    day: str
    operations: int
    """Submitted or re-executed. A repeated idempotency key counts once."""
    sandbox_seconds: float
    """From each sandbox's creation to its release. Attached ones do not count."""
    peak_bytes: int
    """The highest `storedBytes` that was sampled."""


class Usage(Model):
    tenant: str
    from_: str
    to: str
    operations: int
    """Submitted or re-executed. A repeated idempotency key counts once."""
    sandbox_seconds: float
    """From each sandbox's creation to its release. Attached ones do not count."""
    byte_days: float
    """The sum of each day's `peakBytes`."""
    stored_bytes: int
    """What its content takes in the store now, carried copies included."""
    carried_bytes: int
    """The size of the files in its carried copies, before compression and deduplication."""
    days: list[UsageDay]
    """In UTC, oldest first. A day with no usage is left out."""


class MissingObjects(Model):
    missing: list[str]


class GcReport(Model):
    dry_run: bool
    versions_pruned: int
    packs_condemned: int
    packs_compacted: int
    packs_deleted: int
    bytes_freed: int
    bytes_awaiting_grace: int
    problems: list[str]
    """Why something was kept that might have gone."""


class ScrubReportDamagedPack(Model):
    key: str
    status: SkipValidation[Literal["missing", "corrupt"]]


class ScrubReportCarriedDiscarded(Model):
    tenant: str
    workspace: str
    task: str


class ScrubReportAffected(Model):
    tenant: str
    workspace: str
    version: int | None
    operation: str | None
    paths: list[str]


class ScrubReport(Model):
    packs_read: int
    bytes_read: int
    damaged_packs: list[ScrubReportDamagedPack]
    damaged_records: list[str]
    records_repaired: int
    """How many of the damaged records were written again from the ledger."""
    objects_healed: int
    carried_discarded: list[ScrubReportCarriedDiscarded]
    """Tasks whose carried copy was damaged."""
    affected: list[ScrubReportAffected]


class RebuildReport(Model):
    records: int
    workspaces: int
    versions: int
    operations: int
    holds: int
    packs: int
    problems: list[str]


class DoctorReportCheck(Model):
    name: str
    status: SkipValidation[Literal["ok", "warning", "failed"]]
    ok: bool
    detail: str
    fix: str | None
    warnings: list[str]


class DoctorReport(Model):
    ok: bool
    checks: list[DoctorReportCheck]


class Health(Model):
    ok: bool


class Readiness(Model):
    ok: bool
    checks: dict[str, str]


class OpenApi(Model):
    openapi: str
