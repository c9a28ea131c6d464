"""Each check sees a download go by, and raises from `finish` unless it was whole."""

import base64
import hashlib
import re
import tarfile
import zlib
from typing import Protocol

import httpx

from ._errors import HandoffError

BLOCK = 512
MIB = 1024 * 1024


class Check(Protocol):
    def add(self, chunk: bytes) -> None: ...

    def finish(self) -> None: ...


class DigestCheck:
    def __init__(self, response: httpx.Response) -> None:
        promised = re.search("sha-256=:([A-Za-z0-9+/]{43}=):", response.headers.get("repr-digest", ""))
        if not promised:
            raise HandoffError("unexpected_answer", "a download has no Repr-Digest header; check any proxy on the way")
        self._expected = base64.b64decode(promised[1]).hex()
        self._hash = hashlib.sha256()

    def add(self, chunk: bytes) -> None:
        self._hash.update(chunk)

    def finish(self) -> None:
        if self._hash.hexdigest() != self._expected:
            detail = f"expected sha256:{self._expected} but downloaded sha256:{self._hash.hexdigest()}"
            raise HandoffError("content_corrupt", f"the download ended early or was changed on its way: {detail}")


class ArchiveCheck:
    """An archive has no length or digest, and zeros in a file look like its end, so this goes from header to header."""

    def __init__(self, gzip: bool) -> None:
        self._gunzip = zlib.decompressobj(zlib.MAX_WBITS | 16) if gzip else None
        self._held = bytearray()
        self._skip = 0
        self._pax_bytes = 0
        self._pax_size: int | None = None
        self._zero_blocks = 0

    def add(self, chunk: bytes) -> None:
        try:
            if not self._gunzip:
                return self._add_plain(chunk)
            while part := self._gunzip.decompress(chunk, MIB):
                self._add_plain(part)
                chunk = self._gunzip.unconsumed_tail
        except (zlib.error, tarfile.HeaderError) as error:
            message = f"the archive arrived damaged ({error}); check any proxy on the way"
            raise HandoffError("unexpected_answer", message) from error

    def finish(self) -> None:
        if self._zero_blocks < 2 or (self._gunzip and not self._gunzip.eof):
            raise HandoffError("service_unreachable", "the archive's download ended early; try again")

    def _add_plain(self, chunk: bytes) -> None:
        self._held += chunk
        while True:
            skipped = min(self._skip, len(self._held))
            self._skip -= skipped
            del self._held[:skipped]
            wanted = _padded(self._pax_bytes) or BLOCK
            if len(self._held) < wanted:
                return
            self._take(bytes(self._held[:wanted]))
            del self._held[:wanted]

    def _take(self, block: bytes) -> None:
        if self._pax_bytes:
            self._pax_size, self._pax_bytes = _size_in(block[: self._pax_bytes]), 0
        elif block == bytes(BLOCK):
            self._zero_blocks += 1
        else:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            if self._zero_blocks or (header.type == tarfile.XHDTYPE and header.size > MIB):
                raise tarfile.HeaderError("a tar header is not valid")
            if header.type == tarfile.XHDTYPE:
                self._pax_bytes = header.size
            elif header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
                self._skip = _padded(header.size)
            else:
                self._skip, self._pax_size = _padded(self._pax_size or header.size), None


def _padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _size_in(records: bytes) -> int | None:
    while record := re.match(rb"([1-9]\d*) (?:size=(\d+)\n)?", records):
        if record[2]:
            return int(record[2])
        records = records[int(record[1]) :]
    return None
