import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

HOLE = bytes(4096)


def staged_name() -> str:
    return f".handoff-{secrets.token_hex(8)}.part"


def write_keeping_holes(file: BinaryIO, data: bytes) -> None:
    """Skips blocks of zeros, so that a sparse file stays sparse. The caller truncates the file at its end."""
    if HOLE not in data:
        file.write(data)
        return
    edges = [0, *range(-file.tell() % len(HOLE), len(data), len(HOLE)), len(data)]
    for start, end in zip(edges, edges[1:], strict=False):
        if data[start:end] == HOLE:
            file.seek(len(HOLE), os.SEEK_CUR)
        else:
            file.write(data[start:end])


class StagedFile:
    """A file that gets its name from `commit`, once all of it has reached the disk, and is otherwise removed."""

    def __init__(self, destination: StrPath) -> None:
        self._destination = Path(destination)
        self._path = self._destination.parent / staged_name()

    def __enter__(self) -> "StagedFile":
        self._file = self._path.open("xb")
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._file.close()
        finally:
            self._path.unlink(missing_ok=True)

    def write(self, data: bytes) -> None:
        write_keeping_holes(self._file, data)

    def commit(self) -> None:
        self._file.truncate()
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        self._path.replace(self._destination)


def save_whole(destination: StrPath, parts: Iterable[bytes]) -> None:
    with StagedFile(destination) as file:
        for part in parts:
            file.write(part)
        file.commit()
