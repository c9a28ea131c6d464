"""Reads git's index as gitformat-index(5) lays it out. Running git would run what a repository's config names."""

import struct
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

MAX_INDEX_BYTES = 256 * 1024 * 1024
STAT_BYTES = 40
GITLINK = (0o160000).to_bytes(4, "big")

Tracking = Literal["file", "submodule", "parent"]


@dataclass
class Index:
    # A submodule's path ends in NUL, and that of a sparse index's folder in "/".
    paths: list[bytes]
    # Each path's mode, object and flags, without the file times that `git status` refreshes.
    staged: list[bytes]
    # In a split index: the shared index's hash, and the bitmap of its entries that no longer count.
    link: tuple[str, bytes] | None = None


def decode(data: bytes) -> Index | None:
    """None if it is damaged. It does not say whether it uses SHA-1 or SHA-256, but only one makes it add up."""
    for hash_bytes in (20, 32):
        with suppress(ValueError, IndexError, struct.error):
            return _decode_as(data[:-hash_bytes], hash_bytes)
    return None


def _decode_as(body: bytes, hash_bytes: int) -> Index:
    magic, version, count = struct.unpack_from(">4sII", body)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    index, at, path, spelled_out = Index([], []), 12, b"", 0
    for _ in range(count):
        [flags] = struct.unpack_from(">H", body, at + STAT_BYTES + hash_bytes)
        name_at = flags_end = at + STAT_BYTES + hash_bytes + (4 if flags & 0x4000 else 2)
        # Version 4 says how much to drop from the end of the previous path, in git's variable-width encoding.
        dropped, more = (-1, True) if version == 4 else (len(path), False)
        while more and dropped <= len(path):
            dropped, more = (dropped + 1) * 0x80 + (body[name_at] & 0x7F), body[name_at] >= 0x80
            name_at += 1
        name_end = body.index(0, name_at)
        previous, path = path, path[: len(path) - dropped] + body[name_at:name_end]
        spelled_out += len(path)
        if dropped > len(previous) or min(len(path), 0xFFF) != flags & 0xFFF or spelled_out > MAX_INDEX_BYTES:
            raise ValueError("a damaged entry")
        mode = body[at + 24 : at + 28]
        index.paths.append(path + b"\0" if mode == GITLINK else path)
        index.staged.append(mode + body[at + STAT_BYTES : flags_end])
        at = name_end + 1 if version == 4 else at + ((name_end - at + 8) & ~7)
    while at < len(body):
        name, length = struct.unpack_from(">4sI", body, at)
        extension, at = body[at + 8 : at + 8 + length], at + 8 + length
        if name == b"link" and any(extension[:hash_bytes]):
            index.link = (extension[:hash_bytes].hex(), extension[hash_bytes:])
    if at != len(body):
        raise ValueError("it ends early")
    return index


class Tracked:
    """What one index tracks, by paths that start at its work tree."""

    def __init__(self, paths: list[bytes]) -> None:
        self._paths = sorted(paths)
        self._sparse_folders = tuple(path for path in paths if path.endswith(b"/"))

    def of(self, path: bytes, is_folder: bool) -> Tracking | None:
        # A sparse index does not list what lies outside the cone, so any of it may be tracked.
        if path.startswith(self._sparse_folders):
            return "parent" if is_folder else "file"
        if not is_folder:
            return "file" if self._first_from(path) == path else None
        if self._first_from(path + b"\0") == path + b"\0":
            return "submodule"
        return "parent" if self._first_from(path + b"/").startswith(path + b"/") else None

    def _first_from(self, path: bytes) -> bytes:
        at = bisect_left(self._paths, path)
        return self._paths[at] if at < len(self._paths) else b""


def read_tracked(data: bytes, read_beside: Callable[[str], bytes | None]) -> Tracked | None:
    """None if the index is damaged."""
    index = decode(data)
    if not index or not index.link:
        return Tracked(index.paths) if index else None
    shared = decode(read_beside(f"sharedindex.{index.link[0]}") or b"")
    if not shared:
        return None
    try:
        deleted = _set_bits(index.link[1], len(shared.paths))
    except struct.error:
        return None
    # An entry that replaces a shared one has no path of its own.
    added = [path for path in index.paths if path not in (b"", b"\0")]
    return Tracked([path for at, path in enumerate(shared.paths) if at not in deleted] + added)


def _set_bits(bitmap: bytes, count: int) -> set[int]:
    """An EWAH marker word holds, from its low end, a bit, how many words repeat it, and how many literals follow."""
    bits: set[int] = set()
    position = literals = 0
    for word in struct.unpack_from(f">{struct.unpack_from('>I', bitmap, 4)[0]}Q", bitmap, 8) if bitmap else ():
        if literals:
            bits.update(position + bit for bit in range(64) if word >> bit & 1)
            position, literals = position + 64, literals - 1
        else:
            end = position + 64 * (word >> 1 & 0xFFFFFFFF)
            bits.update(range(position, min(end, count)) if word & 1 else ())
            position, literals = end, word >> 33
    return bits
