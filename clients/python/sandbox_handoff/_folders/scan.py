import hashlib
import json
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._disk import save_whole
from .._errors import HandoffError
from .._results import OnProgress, Progress, Skipped
from . import names
from .scope import Scope, View, open_file
from .tree import CHUNK_BYTES, Entry, encode_node, sha256

MAX_ENTRIES = 2_000_000
MAX_BYTES = 100 * 1024**3
# A file written this shortly before a scan could change again and keep its times.
RECENT_NS = 2_000_000_000
READS_BEFORE_GIVING_UP = 3
REPORT_EVERY_BYTES = 16 * 1024 * 1024

Stamp = tuple[int, int, int, int]


def stamp_of(stats: os.stat_result) -> Stamp:
    return stats.st_ino, stats.st_size, stats.st_mtime_ns, stats.st_ctime_ns


class StatCache:
    """The digests of files, by their stamps. Losing it only costs time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._used: dict[str, list[str]] = {}
        try:
            checksum, _, text = file.read_bytes().partition(b"\n")
        except OSError:
            checksum = text = b""
        self._known: dict[str, list[str]] = json.loads(text) if checksum == sha256(text).encode() else {}

    def get(self, path: str, stamp: Stamp) -> list[str] | None:
        return self._known.get(f"{stamp}{path}")

    def put(self, path: str, stamp: Stamp, digests: list[str]) -> None:
        self._used[f"{stamp}{path}"] = digests

    def forget(self) -> None:
        self._known, self._used = {}, {}

    def save(self) -> None:
        if self._used != self._known:
            text = json.dumps(self._used).encode()
            save_whole(self._file, [sha256(text).encode(), b"\n", text])


@dataclass
class Found:
    """An entry that has been listed but not read."""

    entry: Entry
    path: str
    stamp: Stamp
    inside: list["Found"] = field(default_factory=list)


class Scan:
    """A folder as a tree. It lists everything first, so that limits are met before anything is hashed."""

    def __init__(
        self, root: bytes, scope: Scope, omits: Callable[[str], bool], cache: StatCache, on_progress: OnProgress
    ) -> None:
        self._root = root
        self._scope = scope
        self._omits = omits
        self._cache = cache
        self._on_progress = on_progress
        self._trusted_before = time.time_ns() - RECENT_NS
        self._entries = self._total_bytes = self._read_bytes = self._reported_bytes = 0
        self.nodes: dict[str, bytes] = {}
        self.files: dict[str, Entry] = {}
        self.folders: dict[str, list[str]] = {}
        self.stamps: set[Stamp] = set()
        self.skipped: list[Skipped] = []
        try:
            self.tree = self._read_folder(self._list("", View()))
        except PermissionError as error:
            raise HandoffError("unreadable", f"{os.fsdecode(error.filename)} cannot be read") from error
        on_progress(Progress("scan", self._total_bytes, self._total_bytes))

    def _list(self, folder: str, view: View) -> list[Found]:
        try:
            raw_names = os.listdir(names.on_disk(self._root, folder))
        except (FileNotFoundError, NotADirectoryError):
            # A root that has gone must not pass for an empty one, which `replace` would push.
            if not folder:
                raise
            return []
        listed = []
        for name in sorted(map(names.from_bytes, raw_names), key=names.order):
            path = names.join(folder, name)
            if not self._omits(path) and (stats := names.lstat(names.on_disk(self._root, path))):
                listed.append(Found(_entry_of(name, stats), path, stamp_of(stats)))
        view = self._scope.enter(view, folder, {found.entry.name: found.entry for found in listed})
        kept = [found for found in listed if self._admit(found, view)]
        self.folders[folder] = [found.entry.name for found in kept]
        return kept

    def _admit(self, found: Found, view: View) -> bool:
        entry, path = found.entry, found.path
        inner = self._scope.admit(view, path, entry.type == "folder")
        if not inner:
            return False
        if entry.type not in ("file", "folder", "link"):
            self.skipped.append(Skipped.model_validate({"path": path, "type": entry.type}))
            return False
        self._entries += 1
        self._total_bytes += entry.size
        if self._entries > MAX_ENTRIES or self._total_bytes > MAX_BYTES:
            raise HandoffError("limit_exceeded", f"a workspace holds at most {MAX_ENTRIES} entries and 100 GiB")
        if path.count("/") >= names.MAX_DEPTH or len(names.to_bytes(path)) > names.MAX_PATH_BYTES:
            limits = f"{names.MAX_PATH_BYTES} bytes or {names.MAX_DEPTH} folders"
            raise HandoffError("limit_exceeded", f"the path that starts with {path[:200]!r} is longer than {limits}")
        if entry.type == "folder":
            found.inside = self._list(path, inner)
            return inner.kind != "passage" or bool(found.inside)
        return True

    def _read_folder(self, inside: list[Found]) -> Entry:
        tree, data = encode_node([entry for found in inside if (entry := self._read(found))])
        self.nodes[tree.node] = data
        return tree

    def _read(self, found: Found) -> Entry | None:
        entry = found.entry
        if entry.type == "folder":
            return replace(self._read_folder(found.inside), name=entry.name, mtime=entry.mtime, mode=entry.mode)
        try:
            if entry.type == "link":
                target = os.readlink(names.on_disk(self._root, found.path))
                self.stamps.add(found.stamp)
                return replace(entry, target=names.from_bytes(target))
            digests = self._cache.get(found.path, found.stamp) or self._hash(found)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if max(found.stamp[2:]) < self._trusted_before:
            self._cache.put(found.path, found.stamp, digests)
        self.stamps.add(found.stamp)
        self.files[found.path] = replace(found.entry, digest=digests[0], chunks=tuple(digests[1:]))
        return self.files[found.path]

    def _hash(self, found: Found) -> list[str]:
        """The file's digest, then those of its chunks. `found` is brought up to date with what was read."""
        for _ in range(READS_BEFORE_GIVING_UP):
            with open(open_file(names.on_disk(self._root, found.path)), "rb") as file:
                stats = os.fstat(file.fileno())
                found.entry, found.stamp = _entry_of(found.entry.name, stats), stamp_of(stats)
                whole, chunks = hashlib.sha256(), []
                for offset in range(0, found.entry.size, CHUNK_BYTES):
                    data = file.read(min(CHUNK_BYTES, stats.st_size - offset))
                    whole.update(data)
                    if stats.st_size > CHUNK_BYTES:
                        chunks.append(sha256(data))
                    self._count(len(data))
                if found.entry.type == "file" and stamp_of(os.fstat(file.fileno())) == found.stamp:
                    return [whole.hexdigest(), *chunks]
        raise keeps_changing(found.path)

    def _count(self, read_bytes: int) -> None:
        self._read_bytes += read_bytes
        if self._read_bytes >= self._reported_bytes + REPORT_EVERY_BYTES:
            self._reported_bytes = self._read_bytes
            self._on_progress(Progress("scan", min(self._read_bytes, self._total_bytes), self._total_bytes))


def keeps_changing(path: str) -> HandoffError:
    return HandoffError("tree_changing", f"{path} keeps changing; stop what writes it, and try again")


def read_chunk(root: bytes, path: str, digest: str, offset: int, size: int) -> bytes | None:
    """None unless the file still has these bytes there."""
    try:
        with open(open_file(names.on_disk(root, path)), "rb") as file:
            file.seek(offset)
            data = file.read(size)
    except OSError:
        return None
    return data if sha256(data) == digest else None


def _entry_of(name: str, stats: os.stat_result) -> Entry:
    types = {
        stat.S_IFREG: "file",
        stat.S_IFDIR: "folder",
        stat.S_IFLNK: "link",
        stat.S_IFSOCK: "socket",
        stat.S_IFIFO: "pipe",
    }
    kind = types.get(stat.S_IFMT(stats.st_mode), "device")
    mode = 0 if kind == "link" else stats.st_mode & 0o777
    return Entry(kind, name, stats.st_mtime_ns // 1000, mode, stats.st_size if kind == "file" else 0)
