"""Folder records, as docs/format.md lays them out."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import HandoffError
from . import names

CHUNK_BYTES = 4 * 1024 * 1024
_DIGEST = re.compile("[0-9a-f]{64}")
_FIELDS = {
    "link": ("target",),
    "file": ("mode", "size", "digest"),
    "folder": ("mode", "size", "digest", "count", "node"),
}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def to_json(value: object) -> bytes:
    """The bytes that JavaScript's JSON.stringify gives."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


@dataclass(frozen=True, slots=True)
class Entry:
    type: str
    name: str
    mtime: int
    mode: int = 0
    size: int = 0
    digest: str = ""
    count: int = 0
    node: str = ""
    target: str = ""
    chunks: tuple[str, ...] = ()

    def objects(self) -> list[tuple[str, int, int]]:
        """The digest, offset and size of each stored object of a file."""
        places = zip(self.chunks or [self.digest], range(0, self.size, CHUNK_BYTES), strict=False)
        return [(digest, offset, min(CHUNK_BYTES, self.size - offset)) for digest, offset in places]


Side = Entry | None
Listing = Mapping[str, Entry]


def is_folder(entry: Side) -> bool:
    return entry is not None and entry.type == "folder"


def same(a: Side, b: Side) -> bool:
    """Whether two entries have equal type, mode and content. Times never count."""
    if a is None or b is None:
        return a is b
    return (a.type, a.mode, a.digest, a.target) == (b.type, b.mode, b.digest, b.target)


def summary(node: str, entries: Iterable[Entry]) -> Entry:
    """The nameless folder that holds these entries."""
    content, size, count = hashlib.sha256(b"folder\0"), 0, 0
    for entry in entries:
        value = entry.target if entry.type == "link" else f"{entry.mode} {entry.digest}"
        content.update(f"{entry.type}\0{entry.name}\0{value}\0".encode())
        size, count = size + entry.size, count + entry.count + 1
    return Entry("folder", "", 0, size=size, digest=content.hexdigest(), count=count, node=node)


def encode_node(unsorted: Iterable[Entry]) -> tuple[Entry, bytes]:
    entries = sorted(unsorted, key=lambda entry: names.order(entry.name))
    records = [
        {key: getattr(entry, key) for key in ("type", "name", "mtime", *_FIELDS[entry.type])}
        | ({"chunks": entry.chunks} if entry.chunks else {})
        for entry in entries
    ]
    data = to_json({"format": 1, "entries": records})
    return summary(sha256(data), entries), data


def decode_node(data: bytes) -> Listing:
    try:
        record = json.loads(data)
        listing = {entry.name: entry for entry in map(_entry_of, record["entries"])}
        if record["format"] != 1 or len(listing) != len(record["entries"]):
            raise ValueError("it is not in format 1")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise HandoffError("invalid_tree", f"node {sha256(data)} is malformed ({error})") from error
    return listing


def _entry_of(record: dict[str, Any]) -> Entry:
    fields = {key: record[key] for key in ("type", "name", *_FIELDS[record["type"]])}
    entry = Entry(**fields, mtime=int(record["mtime"]), chunks=tuple(record.get("chunks", ())))
    has_content = entry.target if entry.type == "link" else _DIGEST.fullmatch(entry.digest)
    if not (names.is_valid(entry.name) and 0 <= entry.mode <= 0o777 and has_content):
        raise ValueError(f"{entry.name!r} is not a valid entry")
    return entry


EMPTY, EMPTY_NODE = encode_node([])
