"""A pull's three-way comparison. It only reads; nothing on the disk changes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from .._errors import HandoffError
from ..models import WorkspaceSettings
from . import names
from .folder import is_half_written
from .ignore import Patterns, in_repository, unversioned
from .judge import Action, Judge
from .remote import Remote
from .tree import Entry, Listing, Side, is_folder, same


@dataclass(frozen=True)
class Change:
    path: str
    before: Side
    after: Side = None


@dataclass
class Sides:
    local: Entry
    target: Entry
    # The last sync, then the targets of unfinished pulls. A local entry that matches any of them is no edit.
    bases: list[Entry]
    # Paths of the last sync that the folder did not hold.
    absent: set[str]
    # Paths that exist locally but were not scanned.
    unscanned: list[str]
    overwrite: bool
    # Whether a missing file was deleted on purpose.
    keep_deletions: bool


class Plan:
    def __init__(
        self, remote: Remote, read: Callable[[Entry, str], Iterator[bytes]], sides: Sides, settings: WorkspaceSettings
    ) -> None:
        self.conflicts: set[str] = set()
        self.kept: list[str] = []
        self.collisions: list[list[str]] = []
        self._remote = remote
        self._sides = sides
        self._resuming = len(sides.bases) > 1
        self._caches = Patterns(settings.cache)
        self._caches_in_git = in_repository(settings.cache)
        self._excluded = in_repository(unversioned(settings.exclude, settings.carry))
        # Folders in a family that becomes the target's, whatever the folder has there.
        self._taken: set[str] = set()
        self._judge = Judge(remote, read, sides.overwrite, self._was_deleted, self._is_left_out, self._is_cache)
        changes = self._children("", sides.local, sides.target, list(sides.bases))
        # By depth, so that a folder precedes its content, and with removals first.
        self.changes = sorted(changes, key=lambda change: (change.path.count("/"), change.after is not None))

    def _was_deleted(self, path: str) -> bool:
        return self._sides.keep_deletions and path not in self._sides.absent

    def _is_left_out(self, path: str, is_dir: bool) -> bool:
        return self._excluded.excludes(path, is_dir) or (self._resuming and is_half_written(path))

    def _is_cache(self, path: str, is_dir: bool) -> bool:
        return (self._caches_in_git if ".git" in path.split("/") else self._caches).excludes(path, is_dir)

    def _children(self, folder: str, local: Side, target: Side, bases: list[Side]) -> list[Change]:
        if folder.count("/") >= names.MAX_DEPTH:
            raise HandoffError("limit_exceeded", f"{folder[:200]!r} goes more than {names.MAX_DEPTH} folders deep")
        here, there, *before = (self._remote.entries(side) for side in (local, target, *bases))
        if absent := self._sides.absent:
            before[0] = {name: entry for name, entry in before[0].items() if names.join(folder, name) not in absent}
        actions = self._actions(folder, here, there, before)
        changes: list[Change] = []
        staying: dict[str, list[str]] = {}
        for name in {**there, **here}:
            path, known = names.join(folder, name), [listing.get(name) for listing in before]
            own = []
            if actions.get(name, "take") == "take":
                own = (self._take if name in actions else self._visit)(path, here.get(name), there.get(name), known)
            if name in there or not _removes(own):
                staying.setdefault(names.folded(name), []).append(name)
            changes += own
        for group in staying.values():
            if len(group) > 1 and any(name in there for name in group):
                self.collisions.append([names.join(folder, name) for name in group])
        return changes

    def _actions(self, folder: str, here: Listing, there: Listing, before: list[Listing]) -> dict[str, Action]:
        """What becomes of each name that is in a family."""
        if folder in self._taken:
            return {name: "take" for name in (*here, *there)}
        actions: dict[str, Action] = {}
        for path, members, action in self._judge.verdicts(folder, here, there, before):
            if action == "conflict":
                self.conflicts.add(path)
            if action == "keep":
                self.kept.append(path)
            actions.update({name: action for name in members})
        return actions

    def _take(self, path: str, local: Side, target: Side, bases: list[Side]) -> list[Change]:
        """Makes a member of a family the target's. One that only the folder has goes, or it would spoil the rest."""
        if is_folder(local):
            self._taken.add(path)
        if local and target and is_folder(local) and is_folder(target):
            return self._merge(path, local, target, bases)
        if same(local, target):
            return []
        if target:
            return self._write(path, local, target)
        return [] if not any(bases) and self._excluded.excludes(path, is_folder(local)) else [Change(path, local)]

    def _visit(self, path: str, local: Side, target: Side, bases: list[Side]) -> list[Change]:
        """The changes at and below one path, its own first."""
        sides = self._sides
        if local and target and is_folder(local) and is_folder(target):
            return self._merge(path, local, target, bases)
        if same(local, target):
            return []
        if not target:
            if self._resuming and is_half_written(path):
                return [Change(path, local)]
            return self._remove(path, local, bases) if local and any(bases) else []
        if sides.overwrite:
            return self._write(path, local, target)
        if (local or sides.keep_deletions) and all(same(base, target) for base in bases):
            self.kept.append(path)
            return []
        if _removes(self._remove(path, local, bases)) if local else path not in sides.unscanned:
            return self._write(path, local, target)
        self.conflicts.add(path)
        return []

    def _merge(self, path: str, local: Entry, target: Entry, bases: list[Side]) -> list[Change]:
        # An unfinished pull may have written everything but a folder's time.
        times_differ = self._resuming and (local.node, local.mtime) != (target.node, target.mtime)
        if same(local, target) and not times_differ:
            return []
        inside = self._children(path, local, target, bases)
        mode_is_ours = all(base and is_folder(base) and base.mode == target.mode for base in bases)
        mode = local.mode if mode_is_ours and not self._sides.overwrite and not self._resuming else target.mode
        if not inside and mode == local.mode and not times_differ:
            return []
        return [Change(path, local, replace(target, mode=mode)), *inside]

    def _remove(self, path: str, local: Entry, bases: list[Side]) -> list[Change]:
        """Removes what was synced. A folder stays for as long as it holds anything else."""
        whole = [Change(path, local)]
        known = any(same(base, local) for base in bases)
        if not is_folder(local):
            if known or self._sides.overwrite or self._is_cache(path, False):
                return whole
            self.conflicts.add(path)
            return []
        if not any(map(is_folder, bases)):
            return []
        shelters = any(names.is_within(hidden, path) for hidden in self._sides.unscanned)
        if known and not shelters:
            return whole
        inside = self._children(path, local, None, bases)
        removed = sum(not change.after and "/" not in change.path[len(path) + 1 :] for change in inside)
        if not shelters and removed == len(self._remote.entries(local)):
            return whole
        return [Change(path, local, local), *inside] if inside else []

    def _write(self, path: str, before: Side, after: Entry) -> list[Change]:
        return [Change(path, before, after), *(self._children(path, None, after, [None]) if is_folder(after) else [])]


def _removes(changes: list[Change]) -> bool:
    return bool(changes) and changes[0].after is None
