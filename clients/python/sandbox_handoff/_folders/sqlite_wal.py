import hashlib
import struct
from collections.abc import Iterable

HEADER = struct.Struct(">II I I 8s II")
FRAME = struct.Struct(">II 8s II")
# With the lowest bit set, checksums read their words big-endian.
MAGIC = 0x377F0682


def checkpointed_digest(database: Iterable[bytes], log: bytes) -> str | None:
    """A database's digest once SQLite has copied its log into it. Its parts must be cut between pages."""
    size, page_bytes, pages = _committed(log)
    if not size:
        return None
    digest, at = hashlib.sha256(), 0
    for part in database:
        for start in range(0, min(len(part), size - at), page_bytes):
            digest.update(pages.get(at) or part[start : start + page_bytes])
            at += page_bytes
    for offset in range(at, size, page_bytes):
        if offset not in pages:
            return None
        digest.update(pages[offset])
    return digest.hexdigest()


def _committed(log: bytes) -> tuple[int, int, dict[int, bytes]]:
    """The database's length after the last commit, its page size, and the newest pages by their offsets."""
    if len(log) < HEADER.size:
        return 0, 0, {}
    magic, _, page_bytes, _, salt, *stored = HEADER.unpack_from(log)

    def added(checksum: list[int], data: bytes) -> list[int]:
        a, b = checksum
        for first, second in struct.iter_unpack(">II" if magic & 1 else "<II", data):
            a = (a + first + b) & 0xFFFFFFFF
            b = (b + second + a) & 0xFFFFFFFF
        return [a, b]

    checksum = added([0, 0], log[:24])
    if magic & ~1 != MAGIC or not page_bytes or page_bytes % 512 or checksum != stored:
        return 0, 0, {}
    size = 0
    pages: dict[int, bytes] = {}
    uncommitted: dict[int, bytes] = {}
    frame_bytes = FRAME.size + page_bytes
    for at in range(HEADER.size, len(log) - frame_bytes + 1, frame_bytes):
        number, pages_after_commit, frame_salt, *stored = FRAME.unpack_from(log, at)
        page = log[at + FRAME.size : at + frame_bytes]
        checksum = added(checksum, log[at : at + 8] + page)
        # A log is reused from its start, so frames of an earlier use can follow. They have another salt.
        if frame_salt != salt or checksum != stored:
            break
        uncommitted[(number - 1) * page_bytes] = page
        if pages_after_commit:
            pages.update(uncommitted)
            size, uncommitted = pages_after_commit * page_bytes, {}
    return size, page_bytes, pages
