"""Requests and answers as HTTP carries them. Nothing here does any input or output."""

import json
import os
import random
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import quote

import httpx
from typing_extensions import NotRequired, TypedDict

from ._errors import HandoffError
from ._model import Model, camel
from .params import _MAPS

T = TypeVar("T")

# One long poll. It is under the minute after which most proxies drop a quiet request.
POLL_SECONDS = 30
# Silence for this long is a dead connection. Too short fails a slow store; too long hangs a script.
STALL_SECONDS = 180
# A service that has never answered is more likely mistyped than restarting, so say so soon.
FIRST_CONTACT_SECONDS = 1.5
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5


class VersionSource(TypedDict):
    workspace: str
    version: NotRequired[int | str]


class OperationSource(TypedDict):
    operation: str


Source = str | VersionSource | OperationSource
"""A workspace's head, one of its versions, or what an operation left."""


class Page(Model, Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    query: Mapping[str, str | float | bool | None] = field(default_factory=dict)
    json: Mapping[str, object] | None = None
    idempotency_key: str | None = None
    repeatable: bool = False

    @property
    def may_arrive_twice(self) -> bool:
        return self.repeatable or self.method == "GET" or self.idempotency_key is not None


@dataclass(frozen=True)
class Settings:
    url: str
    api_key: str
    resend_seconds: float

    def __repr__(self) -> str:
        return f"Settings(url={self.url!r})"


def settings_of(url: str | None, api_key: str | None, resend_seconds: float) -> Settings:
    try:
        parsed = httpx.URL(os.environ.get("HANDOFF_URL", "") if url is None else url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise HandoffError("invalid_config", "HANDOFF_URL (or `url`) must be an address like http://127.0.0.1:8080")
    key = (os.environ.get("HANDOFF_API_KEY", "") if api_key is None else api_key).strip()
    if re.search("[^!-~]", key):
        raise HandoffError("invalid_config", "HANDOFF_API_KEY (or `api_key`) holds characters that no key has")
    return Settings(f"{parsed.scheme}://{parsed.netloc.decode()}{quote(parsed.path).rstrip('/')}", key, resend_seconds)


def key_for(given: str | None) -> str:
    if given is not None and not re.fullmatch("[!-~]([ -~]{0,253}[!-~])?", given):
        raise HandoffError("invalid_request", "an idempotency key is 1 to 255 printable ASCII characters, unpadded")
    return given or str(uuid.uuid4())


def segment(value: str | int) -> str:
    """Keeps a value inside its own part of a URL's path."""
    if re.search(r"\A\.{0,2}\Z|[\ud800-\udfff]", str(value)):
        raise HandoffError("invalid_request", f"{value!r} is not a name or an id")
    return quote(str(value), safe="")


def file_route(path: str) -> str:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") or ".." in names or not names:
        raise HandoffError("invalid_path", f"{path[:200]!r} does not name a file inside the workspace")
    return "/".join(map(segment, names))


def source_fields(source: Source) -> Mapping[str, object]:
    fields: Mapping[str, object] = {"workspace": source} if isinstance(source, str) else source
    if set(fields) not in ({"operation"}, {"workspace"}, {"workspace", "version"}):
        raise HandoffError("invalid_request", "a source is a workspace with or without a version, or an operation")
    return fields if "operation" in fields else {"version": "head", **fields}


def source_route(source: Source) -> str:
    parts = {name: segment(str(value)) for name, value in source_fields(source).items()}
    if "operation" in parts:
        return f"/v1/operations/{parts['operation']}"
    return f"/v1/workspaces/{parts['workspace']}/versions/{parts['version']}"


def command_of(line: str | Sequence[str]) -> list[str]:
    return ["sh", "-c", line] if isinstance(line, str) else list(line)


def to_wire(value: object, own_keys: bool = False) -> object:
    """Respells keys as the API does, except those of `env` and the like."""
    if isinstance(value, Mapping):
        if own_keys:
            return {key: to_wire(inner) for key, inner in value.items()}
        return {camel(key): to_wire(inner, camel(key) in _MAPS) for key, inner in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [to_wire(inner) for inner in value]
    return value


def timeout_of(call: Call, is_download: bool) -> httpx.Timeout:
    # Uploads, checks and maintenance rightly take as long as their data is large.
    read = STALL_SECONDS + float(call.query.get("wait") or 0) if call.method == "GET" or is_download else None
    return httpx.Timeout(connect=20, read=read, write=STALL_SECONDS, pool=None)


def refusal_of(status: int, body: bytes, url: str) -> HandoffError:
    """Proxies answer too, and not in the service's format."""
    try:
        problem = json.loads(body)
    except ValueError:
        problem = None
    match problem:
        case {"code": str(code), "detail": str(detail), **rest}:
            details = {str(name): value for name, value in rest.items() if name not in ("title", "status")}
            return HandoffError(code, detail, details, status)
    advice = "check the URL and any proxy in front of it"
    return HandoffError("unexpected_answer", f"{url} answered {status}, but not as Handoff does; {advice}", {}, status)


def unreachable(error: httpx.RequestError, url: str) -> HandoffError:
    cause = str(error) or type(error).__name__
    message = f"the connection to {url} failed ({cause}); check that `handoff serve` runs there"
    return HandoffError("service_unreachable", message)


def may_resend(error: HandoffError, call: Call) -> bool:
    if error.status is None:
        never_sent = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
        return error.code == "service_unreachable" and (call.may_arrive_twice or never_sent)
    # A gateway's 502 or 504 passes; the service's own names damage that a resend will not mend.
    passes = error.status == 503 or (error.code == "unexpected_answer" and error.status in (502, 504))
    return error.status == 429 or (call.may_arrive_twice and passes)


class Backoff:
    def __init__(self, resend_seconds: float) -> None:
        self._resend_seconds = resend_seconds
        self._pause = FIRST_PAUSE_SECONDS
        self._first_fault: float | None = None

    def pause(self, retry_after: str, has_answered: bool) -> float | None:
        """How long to wait before the next attempt. None once patience has run out."""
        now = time.monotonic()
        self._first_fault = self._first_fault or now
        seconds = max(int(retry_after) if retry_after.isdecimal() else 0, self._pause * random.uniform(0.5, 1))
        self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        patience = self._resend_seconds if has_answered else min(self._resend_seconds, FIRST_CONTACT_SECONDS)
        return seconds if now + seconds <= self._first_fault + patience else None
