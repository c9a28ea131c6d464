# Generated from OpenAPI by `npm run generate:python`. Do not edit.
"""What the service is sent. Each is a plain dict, with its keys in snake case."""

from collections.abc import Mapping, Sequence
from typing import Literal

from typing_extensions import Required, TypedDict

# The keys inside these fields are the caller's own.
_MAPS = ["choices", "env"]


class SetWorkspaceApproval(TypedDict, total=False):
    required: Sequence[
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
    ttl_seconds: float


class SetWorkspaceRetention(TypedDict, total=False):
    keep_versions: int
    keep_days: float


class SetWorkspaceRequest(TypedDict, total=False):
    environment: str | None
    approval: SetWorkspaceApproval | None
    exclude: Sequence[str] | None
    carry: Sequence[str] | None
    carry_across_environments: bool | None
    cache: Sequence[str] | None
    merge: Literal["paths", "lines"] | None
    """With `lines`, text files and git repositories merge."""
    resolver: Literal["operator", "submitter"] | None
    """With `submitter`, an agent may end a conflict of its own."""
    retention: SetWorkspaceRetention | None


class ForkWorkspaceRequest(TypedDict, total=False):
    name: Required[str]
    version: int | str


class SetTagRequest(TypedDict, total=False):
    version: int | str
    move: bool
    """Needed if the tag names another version."""


class ExecOutput(TypedDict, total=False):
    path: Required[str]
    clean: bool
    allow_unchanged: bool
    allow_empty: bool
    optional: bool


class ExecStdin(TypedDict, total=False):
    content: Required[str]
    encoding: Literal["utf8", "base64"]


class ExecOptions(TypedDict, total=False):
    task: str
    require_approval: bool
    environment: str
    cwd: str
    env: Mapping[str, str]
    secrets: Sequence[str]
    timeout_seconds: float
    outputs: Sequence[ExecOutput]
    success_exit_codes: Sequence[int]
    on_failure: Literal["salvage", "keep"]
    """Default: `salvage`, or `keep` beside a process. There an explicit `salvage` is refused."""
    max_output_bytes: int
    tolerate: Sequence[Literal["output_limit"]]
    approval_paths: Sequence[str]
    stdin: ExecStdin
    background: Literal["kill", "keep"]
    """With `keep`, what it leaves running becomes a process."""


class ExecRequest(ExecOptions, total=False):
    kind: Required[Literal["exec"]]
    command: Required[Sequence[str]]


class StartOptions(TypedDict, total=False):
    task: str
    require_approval: bool
    environment: str
    cwd: str
    env: Mapping[str, str]
    secrets: Sequence[str]
    port: int
    """It completes once something listens here."""
    tty: bool
    restart: bool
    """Your word that the command is safe to start again."""
    timeout_seconds: float
    """How long to wait for the port."""
    approval_paths: Sequence[str]


class StartRequest(StartOptions, total=False):
    kind: Required[Literal["start"]]
    name: Required[str]
    command: Required[Sequence[str]]


class InputOptions(TypedDict, total=False):
    task: str
    require_approval: bool
    close: bool
    """Then end its input."""
    wait_ms: int
    """The longest wait for its answer."""
    approval_paths: Sequence[str]


class InputRequest(InputOptions, total=False):
    kind: Required[Literal["input"]]
    process: Required[str]
    """The name of a live process of the task."""
    content: str
    encoding: Literal["utf8", "base64"]


class WriteRequest(TypedDict, total=False):
    kind: Required[Literal["write"]]
    task: str
    require_approval: bool
    environment: str
    path: Required[str]
    content: Required[str]
    encoding: Literal["utf8", "base64"]
    overwrite: bool
    if_digest: str
    """Replace the file only if this is still its digest; needs no `overwrite`."""


class Edit(TypedDict, total=False):
    old: Required[str]
    new: Required[str]
    all: bool
    """Replace it wherever it is. Otherwise it must be there exactly once."""


class EditRequest(TypedDict, total=False):
    kind: Required[Literal["edit"]]
    task: str
    require_approval: bool
    environment: str
    path: Required[str]
    edits: Required[Sequence[Edit]]
    """Each is made to the result of the one before."""
    if_digest: str
    """Edit the file only if this is still its digest."""


class PatchRequest(TypedDict, total=False):
    kind: Required[Literal["patch"]]
    task: str
    require_approval: bool
    environment: str
    patch: Required[str]
    """A unified diff of one or more files, as `git diff` or `diff -u` prints it."""
    encoding: Literal["utf8", "base64"]


class CopyRequest(TypedDict, total=False):
    kind: Required[Literal["copy"]]
    task: str
    require_approval: bool
    environment: str
    source: Required[str]
    destination: Required[str]
    overwrite: bool


class MoveRequest(TypedDict, total=False):
    kind: Required[Literal["move"]]
    task: str
    require_approval: bool
    environment: str
    source: Required[str]
    destination: Required[str]
    overwrite: bool


class DeleteRequest(TypedDict, total=False):
    kind: Required[Literal["delete"]]
    task: str
    require_approval: bool
    environment: str
    path: Required[str]
    recursive: bool


class CheckpointOutput(TypedDict, total=False):
    path: Required[str]
    allow_unchanged: bool
    allow_empty: bool
    optional: bool


class CheckpointRequest(TypedDict, total=False):
    kind: Required[Literal["checkpoint"]]
    task: str
    require_approval: bool
    outputs: Sequence[CheckpointOutput]


class RevertRequest(TypedDict, total=False):
    kind: Required[Literal["revert"]]
    task: str
    require_approval: bool
    version: Required[int | str]
    base_version: int | str


class ImportFromWorkspace(TypedDict, total=False):
    workspace: Required[str]
    version: int | str
    path: str


class ImportFromOperation(TypedDict, total=False):
    operation: Required[str]
    path: str


class ImportRequest(TypedDict, total=False):
    kind: Required[Literal["import"]]
    task: str
    require_approval: bool
    tree: str
    """The root node of an uploaded tree."""
    from_: ImportFromWorkspace | ImportFromOperation
    """Instead of `tree`: a folder's content or a file that the tenant has stored."""
    mode: Literal["overlay", "replace"]
    prefix: str
    overwrite: bool
    base_version: int | str
    base_operation: str
    """Merge from what this earlier operation left, before it was itself merged."""


class MergeFrom(TypedDict, total=False):
    workspace: Required[str]
    version: int | Literal["head"] | str
    """Default: its head at submission."""


class MergeRequest(TypedDict, total=False):
    kind: Required[Literal["merge"]]
    task: str
    require_approval: bool
    from_: Required[MergeFrom]
    """A fork of this workspace, the workspace that it is a fork of, or another relative."""


OperationRequest = (
    ExecRequest
    | StartRequest
    | InputRequest
    | WriteRequest
    | EditRequest
    | PatchRequest
    | CopyRequest
    | MoveRequest
    | DeleteRequest
    | CheckpointRequest
    | RevertRequest
    | ImportRequest
    | MergeRequest
)


class ApproveOperationRequest(TypedDict, total=False):
    digest: Required[str]


class RejectOperationRequest(TypedDict, total=False):
    reason: str


class ReviewOperationRequest(TypedDict, total=False):
    verdict: Required[Literal["accept", "decline"]]
    tree_digest: str
    """The tree the reviewer saw; refused if it is not the operation's."""
    note: str


class RecoverOperationRequest(TypedDict, total=False):
    hold: str
    """Default: the open hold."""


class ReExecuteOperationRequest(TypedDict, total=False):
    hold: Required[str]
    acknowledge_repeated_effects: Required[Literal[True]]


class AbandonOperationRequest(TypedDict, total=False):
    hold: str
    """Default: the open hold."""


class ContentChoice(TypedDict, total=False):
    content: Required[str]
    encoding: Literal["utf8", "base64"]


class MergeOperationRequest(TypedDict, total=False):
    hold: Required[str]
    choices: Mapping[str, Literal["operation", "head", "lines"] | ContentChoice]
    """For each path a side, `lines` to merge it by line, or the content that it is to have."""
    rest: Literal["operation", "head", "lines"]
    """The choice for every other conflict with `head`."""
    head: int
    """The version the chooser saw, by default the one that the hold names; refused if a chosen path has
    changed since."""


class CreateWebhookRequest(TypedDict, total=False):
    url: Required[str]
    types: Sequence[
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
    """Default: every type, also those of later releases."""
    workspace: str
    """Default: every workspace."""


class AttachSandboxRequest(TypedDict, total=False):
    environment: str
    external_id: str
    root: Required[str]
    workspace: Required[str]
    task: str
    mode: Literal["adopt", "restore"]


class DiscardSandboxRequest(TypedDict, total=False):
    acknowledge_loss: Required[Literal[True]]


class DrainEnvironmentRequest(TypedDict, total=False):
    to: str
    dry_run: bool


class CreatePreviewRequest(TypedDict, total=False):
    port: int
    """Default: the port that it was started with, or else the only one that it listens on."""
    ttl_seconds: float
    keep_host: bool
    """Send the server the preview's own Host, instead of localhost:PORT."""


class CreateKeyRequest(TypedDict, total=False):
    role: Required[Literal["reader", "agent", "approver", "operator"]]
    tenant: str
    """Default: the caller's."""
    name: str
    """The identity it acts as. Keys of one name are one identity. Default: the key's id."""
    expires_in_days: float
    """Default: it never expires."""


class CreateLinkRequest(TypedDict, total=False):
    workspace: Required[str]
    version: int | Literal["head"] | str
    """The link stays on the version that this names when it is made."""
    path: Required[str]
    ttl_seconds: float


class SetTenantRequest(TypedDict, total=False):
    max_bytes: int | None
    """Of `storedBytes`. Null: no limit."""
    max_sandboxes: int | None
    """Null: the config's `limits.sandboxesPerTenant`."""
    max_queued: int | None
    """Of operations that have not started. Null: no limit."""


class FindMissingObjectsRequest(TypedDict, total=False):
    digests: Required[Sequence[str]]


class FetchObjectsRequest(TypedDict, total=False):
    digests: Required[Sequence[str]]
    verify: bool
    """Hash each object here too, trying other copies of a damaged one."""
    compress: bool
    """Compress what is cut out of stored blocks; false suits a fast link."""


class CollectGarbageRequest(TypedDict, total=False):
    dry_run: bool
    grace_seconds: float


class ScrubStoreRequest(TypedDict, total=False):
    sample: float
