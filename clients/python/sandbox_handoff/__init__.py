"""The client for Handoff, which runs guarded operations in replaceable sandboxes and keeps their files."""

from . import models, params
from ._async.client import AsyncHandoff
from ._async.connection import AsyncListing
from ._errors import HandoffError
from ._results import (
    ExecResult,
    InputResult,
    LogBytes,
    LogChunk,
    Progress,
    PullResult,
    PushPreview,
    PushResult,
    PushWarning,
    Skipped,
    StartResult,
    has_ended,
    needs_person,
)
from ._sync.client import Handoff
from ._sync.connection import Listing
from ._wire import Page, Source

__all__ = [
    "AsyncHandoff",
    "AsyncListing",
    "ExecResult",
    "Handoff",
    "HandoffError",
    "InputResult",
    "Listing",
    "LogBytes",
    "LogChunk",
    "Page",
    "Progress",
    "PullResult",
    "PushPreview",
    "PushResult",
    "PushWarning",
    "Skipped",
    "Source",
    "StartResult",
    "has_ended",
    "models",
    "needs_person",
    "params",
]
