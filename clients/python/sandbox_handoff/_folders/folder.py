"""A local folder, and what is remembered about it elsewhere. The CLI keeps the same records, so both can be used."""

import ctypes
import json
import os
import re
import struct
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from typing_extensions import NotRequired, TypedDict

from .._disk import StrPath, save_whole
from .._errors import HandoffError, if_found
from .._results import has_ended
from ..models import Workspace
from . import names
from .remote import Base, Remote
from .scan import StatCache
from .tree import sha256, to_json

if TYPE_CHECKING:
    from .._sync.client import Handoff

MEMORY_FORMAT = 1
LENGTH = struct.Struct(">I")


class Synced(TypedDict):
    """What a folder and a workspace last had in common."""

    base: Base
    # What a push merges from, where that differs: salvage never reached the head, so all of it counts as edits.
    pushBase: NotRequired[Base | None]
    # Topmost paths of `base` that the folder lacked then, and those of them that it has never held.
    absent: list[str]
    unseen: list[str]
    # Tells a folder made anew at the same path, whose missing files nobody deleted.
    identity: str


class Memory(TypedDict, total=False):
    synced: Synced
    # A push that had not ended. One without a base also names the `head` that it saw.
    pushing: dict[str, Any]
    # Targets of unfinished pulls. What they wrote is no local edit.
    pulling: list[Base]


def is_half_written(path: str) -> bool:
    """Whether this is what an interrupted pull leaves."""
    return re.fullmatch(r"\.handoff-[0-9a-f]{16}\.part", names.name_of(path)) is not None


class Folder:
    def __init__(self, path: StrPath, given_home: StrPath | None) -> None:
        if os.name != "posix":
            raise HandoffError("invalid_config", "push and pull need Linux or macOS; on Windows, use WSL")
        if not os.fspath(path):
            raise HandoffError("invalid_path", "the folder's name is empty; use . for the current one")
        self.path = Path(os.path.realpath(path))
        self.root = bytes(self.path)
        home = Path(os.path.realpath(given_home or _default_home()))
        if home == self.path:
            raise HandoffError("invalid_path", f"{home} is Handoff's own home; name another folder")
        is_inside = home.is_relative_to(self.path)
        self.home_inside = names.from_bytes(bytes(home.relative_to(self.path))) if is_inside else None
        self._records = home / "folders" / sha256(self.root)
        self.cache = StatCache(self._records / "stat-cache-python")

    def exists(self) -> bool:
        if self.path.exists() and not self.path.is_dir():
            raise HandoffError("invalid_path", f"{self.path} is not a folder")
        return self.path.exists()

    def identity(self) -> str:
        return f"{self.path.stat().st_ino}:{_birth_ms(self.root)}".removesuffix(".0")

    def recall(self, client: "Handoff", workspace: Workspace) -> Memory:
        """Forgetting is safe: without a base, push and pull refuse to replace anything."""
        try:
            record = json.loads(self._record(workspace, "json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        if not isinstance(record, dict) or record.pop("format", None) != MEMORY_FORMAT:
            return {}
        memory = cast(Memory, record)
        if pushing := memory.get("pushing"):
            operation = if_found(lambda: client.operations.get(pushing["base"]["operation"]))
            if operation and not has_ended(operation):
                return memory
            del memory["pushing"]
            # On a newer head its result has files that the folder never held, and that `unseen` does not list.
            head = pushing.pop("head", None)
            if operation and operation.state == "completed" and head in (None, operation.base_version):
                return {"synced": cast(Synced, pushing)}
        return memory

    def remember(self, workspace: Workspace, memory: Memory) -> None:
        self._records.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_whole(self._record(workspace, "json"), [to_json({"format": MEMORY_FORMAT, **memory})])

    def load_base_copy(self, remote: Remote, workspace: Workspace, base: Base) -> str | None:
        """Lends `remote` the kept copy of this base, if there is one, and returns the digest of its top record."""
        try:
            data = self._record(workspace, "base").read_bytes()
        except FileNotFoundError:
            return None
        parts, at = [], 0
        while at + LENGTH.size <= len(data):
            start = at + LENGTH.size
            at = start + LENGTH.unpack_from(data, at)[0]
            parts.append(data[start:at])
        # A damaged copy only lacks objects, because each is known by the digest of what was read.
        remote.also_use({sha256(part): part for part in parts[1:]})
        return sha256(parts[1]) if len(parts) > 1 and parts[0] == to_json(base) else None

    def save_base_copy(self, remote: Remote, workspace: Workspace, base: Base) -> None:
        """Retention can remove a base, and without its records and git indexes all here would seem local work."""
        node = remote.find(workspace.name, base) if workspace.settings.retention else None
        if not node:
            return
        nodes = remote.load([remote.tree(node)])
        listings = [remote.listing(each) for each in nodes]
        indexes = [each["index"] for each in listings if "HEAD" in each and "index" in each]
        digests = nodes + [digest for index in indexes if index.type == "file" for digest, _, _ in index.objects()]
        objects = remote.objects(digests)
        parts = [to_json(base), *(objects[digest] for digest in digests)]
        save_whole(self._record(workspace, "base"), (LENGTH.pack(len(part)) + part for part in parts))

    def _record(self, workspace: Workspace, suffix: str) -> Path:
        # A workspace's id is random, so it names the service too, at whatever address that is reached.
        return self._records / f"{sha256(workspace.id.encode())}.{suffix}"


def _default_home() -> StrPath:
    if given := os.environ.get("HANDOFF_HOME"):
        return given
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/handoff"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "handoff"


def _birth_ms(path: bytes) -> float:
    """Inode numbers are reused at once. On Linux only statx(2) tells when a folder was made, and `os` lacks it."""
    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(256)
    at_fdcwd, statx_btime, btime_at = -100, 0x800, 80
    if statx and statx(at_fdcwd, path, 0, statx_btime, answer) == 0:
        seconds, nanoseconds = struct.unpack_from("=qI", answer, btime_at)
        return float(seconds * 1000 + nanoseconds / 1e6)
    stats = os.stat(path)
    return float(getattr(stats, "st_birthtime", stats.st_ctime) * 1000)
