"""Carries out a pull. All is downloaded and verified in a folder of its own before anything else is touched."""

import errno
import hashlib
import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterator

from .._disk import staged_name, write_keeping_holes
from .._errors import HandoffError
from . import names
from .families import logs_of
from .plan import Change
from .remote import Remote, batches
from .scan import Stamp, read_chunk, stamp_of
from .tree import Entry, is_folder

# What one request fetches, and so what is held in memory.
BATCH_BYTES = 20 * 1024 * 1024
BATCH_OBJECTS = 8192


class Delivery:
    def __init__(self, root: bytes, changes: list[Change], scanned: set[Stamp] | None) -> None:
        """With `scanned`, a file that has none of those stamps is a late edit, and stops the delivery."""
        self._root = root
        self._changes = changes
        self._scanned = scanned
        # Replacing one of several hard links moves the others' change times, so those count only before the start.
        self._scanned_content = {stamp[:3] for stamp in scanned or ()}
        self._files = {c.path: c.after for c in changes if c.after and c.after.type == "file"}
        self._stage = names.on_disk(root, staged_name())

    def run(self, remote: Remote, on_bytes: Callable[[int], object]) -> None:
        if not self._changes:
            return
        os.mkdir(self._stage, 0o700)
        try:
            chunks = self._chunks(remote, on_bytes)
            for path, file in self._files.items():
                self._download(path, file, chunks)
            if self._scanned is not None:
                self._refuse_late_edits(self._scanned)
            self._apply()
        finally:
            _remove(self._stage)

    def _staged(self, path: str) -> bytes:
        return os.path.join(self._stage, hashlib.sha256(path.encode()).hexdigest().encode())

    def _chunks(self, remote: Remote, on_bytes: Callable[[int], object]) -> Iterator[bytes]:
        """The chunks of all files, in order. What a large file here already has is read from the disk."""
        held = {(c.path, *each) for c in self._changes if c.before and c.before.chunks for each in c.before.objects()}
        wants = ((path, *each) for path, file in self._files.items() for each in file.objects())
        done = 0
        for batch in batches(wants, lambda want: want[3], BATCH_BYTES, BATCH_OBJECTS):
            found = {want[1]: data for want in batch if want in held and (data := read_chunk(self._root, *want))}
            found.update(remote.objects(want[1] for want in batch if want[1] not in found))
            done += sum(want[3] for want in batch)
            on_bytes(done)
            for _, digest, _, _ in batch:
                yield found[digest]
            found.clear()

    def _download(self, path: str, file: Entry, chunks: Iterator[bytes]) -> None:
        whole = hashlib.sha256()
        with open(self._staged(path), "xb") as staged:
            for _ in file.objects():
                data = next(chunks)
                whole.update(data)
                write_keeping_holes(staged, data)
            staged.truncate()
        if whole.hexdigest() != file.digest:
            detail = f"expected sha256:{file.digest} but downloaded sha256:{whole.hexdigest()}"
            raise HandoffError("content_corrupt", f"{path} is damaged: {detail}")

    def _refuse_late_edits(self, scanned: set[Stamp]) -> None:
        """A download can take minutes, and people keep typing."""
        new_folders = {c.path for c in self._changes if is_folder(c.after) and not is_folder(c.before)}
        for change in self._changes:
            if posixpath.dirname(change.path) in new_folders:
                continue
            self._refuse_edit(change, lambda stamp: stamp in scanned)
            # A database can gain rows while its main file stays as it was.
            size = change.before.size if change.before and change.before.type == "file" else 0
            for log in logs_of(change.path, size):
                stats = names.lstat(names.on_disk(self._root, log))
                if stats and stat.S_ISREG(stats.st_mode) and stats.st_size and stamp_of(stats) not in scanned:
                    raise _edited_late(change.path)

    def _refuse_edit(self, change: Change, is_scanned: Callable[[Stamp], bool]) -> None:
        disk = names.on_disk(self._root, change.path)
        stats = names.lstat(disk)
        stays = is_folder(change.after) and stats and stat.S_ISDIR(stats.st_mode)
        if not stays and not all(map(is_scanned, _stamps_within(disk))):
            raise _edited_late(change.path)

    def _apply(self) -> None:
        opened: list[tuple[bytes, Entry]] = []
        try:
            for change in self._changes:
                if self._scanned is not None:
                    self._refuse_edit(change, lambda stamp: stamp[:3] in self._scanned_content)
                disk, after = names.on_disk(self._root, change.path), change.after
                if not after:
                    _remove(disk)
                elif is_folder(after):
                    _open_folder(disk)
                    opened.append((disk, after))
                else:
                    self._place(self._staged(change.path), disk, after)
        finally:
            for disk, folder in reversed(opened):
                _set_attributes(disk, folder)

    def _place(self, staged: bytes, disk: bytes, entry: Entry) -> None:
        if entry.type == "link":
            os.symlink(names.to_bytes(entry.target), staged)
        _set_attributes(staged, entry)
        if _is_folder(disk):
            _remove(disk)
        try:
            os.replace(staged, disk)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Another file system is mounted here, so the file must be whole on that one before it gets its name.
            beside = names.on_disk(os.path.dirname(disk), staged_name())
            shutil.copy2(os.fsdecode(staged), os.fsdecode(beside), follow_symlinks=False)
            os.replace(beside, disk)


def _edited_late(path: str) -> HandoffError:
    message = f"{path} was edited during the pull, which stopped there; pull again to see what is left"
    return HandoffError("local_changes", message, {"paths": [path]})


def _is_folder(disk: bytes) -> bool:
    stats = names.lstat(disk)
    return stats is not None and stat.S_ISDIR(stats.st_mode)


def _stamps_within(disk: bytes) -> Iterator[Stamp]:
    stats = names.lstat(disk)
    if stats and stat.S_ISDIR(stats.st_mode):
        for name in os.listdir(disk):
            yield from _stamps_within(os.path.join(disk, name))
    elif stats:
        yield stamp_of(stats)


def _open_folder(disk: bytes) -> None:
    """Makes it a folder that its owner can write, and no link, since paths below it are about to be written."""
    if not _is_folder(disk):
        _remove(disk)
        os.mkdir(disk, 0o700)
    elif (mode := os.lstat(disk).st_mode) & 0o700 != 0o700:
        os.chmod(disk, mode | 0o700)


def _remove(disk: bytes) -> None:
    if _is_folder(disk):
        _open_folder(disk)
        for name in os.listdir(disk):
            _remove(os.path.join(disk, name))
        os.rmdir(disk)
    elif names.lstat(disk):
        os.unlink(disk)


def _set_attributes(disk: bytes, entry: Entry) -> None:
    os.utime(disk, ns=(entry.mtime * 1000,) * 2, follow_symlinks=False)
    if entry.type != "link":
        os.chmod(disk, entry.mode)
