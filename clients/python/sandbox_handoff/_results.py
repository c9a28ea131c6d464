"""What the client's own methods return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ._model import Model
from .models import Operation, Process

Stream = Literal["stdout", "stderr"]
Until = Literal["settled", "ended"]

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
OPEN_STATES = ("queued", "awaiting_approval", "preparing", "running", "exporting", "held")


def has_ended(operation: Operation) -> bool:
    return operation.state not in OPEN_STATES


def needs_person(operation: Operation) -> bool:
    """Whether it is held, awaits approval, or is queued behind an operation that does."""
    return operation.state in ("held", "awaiting_approval") or bool(operation.blocked_by)


def is_over(operation: Operation, until: Until) -> bool:
    return has_ended(operation) or (until == "settled" and needs_person(operation))


@dataclass(frozen=True)
class LogChunk:
    stream: Stream
    text: str


@dataclass(frozen=True)
class LogBytes:
    stream: Stream
    data: bytes


@dataclass(frozen=True)
class Progress:
    phase: Literal["scan", "upload", "download"]
    bytes: int
    total_bytes: int


OnLog = Callable[[LogChunk], object]
OnProgress = Callable[[Progress], object]


class InputResult(Model):
    stdout: str
    stderr: str
    operation: Operation


class ExecResult(InputResult):
    exit_code: int | None
    """None if the command did not exit by itself, or has not run yet. `operation` says why."""


class StartResult(InputResult):
    process: Process | None
    """None unless the operation has completed. `operation` says why."""


class PushWarning(Model):
    code: Literal["repository_elsewhere", "git_credentials", "git_index_damaged"]
    path: str
    message: str


class Skipped(Model):
    path: str
    type: Literal["socket", "pipe", "device"]


class PushPreview(Model):
    """Paths are compared with the last sync, or with the head if there was none."""

    files: int
    bytes: int
    bytes_to_upload: int
    """Before compression."""
    added: list[str]
    modified: list[str]
    removed: list[str]
    """With `replace`, and inside a repository or a database. A folder stands for all that it holds."""
    left_behind: list[str]
    """Deleted here and, without `replace`, left in the workspace."""
    likely_secrets: list[str]
    warnings: list[PushWarning]
    skipped: list[Skipped]


class PushResult(PushPreview):
    operation: Operation


class PullResult(Model):
    workspace: str
    version: int | None
    operation: str | None
    tree_digest: str
    written: int
    """Files and links."""
    bytes_written: int
    removed: int
    """Files, folders and links."""
    kept: list[str]
    """Local edits and deletions that were left as they are."""
    collisions: list[list[str]]
    """Names that this folder tells apart and a case-insensitive one would not."""
