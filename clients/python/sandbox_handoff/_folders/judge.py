"""Decides what a pull does with the whole of each family."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from .._errors import HandoffError, is_damage
from . import git_index, names
from .families import REPOSITORY, SQLITE, Family, families_in, folder_family
from .remote import Remote
from .sqlite_wal import checkpointed_digest
from .tree import Entry, Listing, Side, is_folder, same

# "take" makes it the target's. The others change nothing: it is alike, has local work, or has work on both sides.
Action = Literal["take", "leave", "keep", "conflict"]
Counts = Callable[[str, Side, list[Side]], bool]

# No commit, branch or staged change depends on these parts of a repository, so each is pulled like any other path.
STANDALONE = {"config", "description", "hooks", "info", "lfs", "FETCH_HEAD"}
# A larger git index or write-ahead log is not parsed, so any difference in it counts as a change.
MAX_PARSED_BYTES = 128 * 1024 * 1024


@dataclass
class Judge:
    remote: Remote
    read: Callable[[Entry, str], Iterator[bytes]]
    overwrite: bool
    # Whether the folder's lacking this path is somebody's deletion.
    was_deleted: Callable[[str], bool]
    # Whether a path that only the folder has is none of the workspace's business.
    is_left_out: Callable[[str, bool], bool]
    is_cache: Callable[[str, bool], bool]

    def verdicts(
        self, folder: str, local: Listing, target: Listing, bases: list[Listing]
    ) -> Iterator[tuple[str, list[str], Action]]:
        """Each family's path, the names that it covers, and what becomes of it."""
        if not local:
            return
        name, synced = names.name_of(folder), [listing for listing in (target, *bases) if listing]
        kind = folder_family(name, local.values())
        if kind and any(folder_family(name, listing.values()) for listing in synced):
            members = [each for each in _names_in([local, *synced]) if kind != REPOSITORY or each not in STANDALONE]
            yield folder or ".", members, self._of_folder(folder, kind, members, local, target, bases)
            return
        for family in families_in(entry for listing in (local, *synced) for entry in listing.values()):
            if any(family.main in listing for listing in synced):
                action = self._of_files(folder, family, local, target, bases)
                yield names.join(folder, family.main), family.members, action

    def _of_files(self, folder: str, family: Family, local: Listing, target: Listing, bases: list[Listing]) -> Action:
        def is_known(name: str) -> bool:
            # An interrupted pull leaves some members of one version beside some of another.
            own = family.data(local, name)
            if not own and not self.was_deleted(names.join(folder, name)):
                return True
            return any(same(own, family.data(listing, name)) for listing in (target, *bases))

        if self.overwrite or _is_one_of(bases, family.members, local):
            return "take"
        if self._same_data(folder, family, local, target):
            return "leave"
        if all(map(is_known, family.members)) or any(self._same_data(folder, family, local, base) for base in bases):
            return "take"
        if all(self._same_data(folder, family, target, base) for base in bases):
            return "keep"
        holds_data = any(family.data(local, name) for name in family.members)
        return "conflict" if holds_data and not self.is_cache(names.join(folder, family.main), False) else "take"

    def _of_folder(
        self, folder: str, kind: str, members: list[str], local: Listing, target: Listing, bases: list[Listing]
    ) -> Action:
        def is_extra(path: str, entry: Entry, others: list[Side]) -> bool:
            return not any(others) and self.is_left_out(path, is_folder(entry))

        def is_difference(path: str, entry: Side, others: list[Side]) -> bool:
            return not entry or not is_extra(path, entry, others)

        def is_work(path: str, entry: Side, others: list[Side]) -> bool:
            return not is_extra(path, entry, others) if entry else self.was_deleted(path)

        if self.overwrite or _is_one_of(bases, members, local):
            return "take"
        if not self._any_new(folder, kind, members, local, [target], is_difference):
            return "leave"
        if not self._any_new(folder, kind, members, local, [target, *bases], is_work):
            return "take"
        if not any(self._any_new(folder, kind, members, target, [base], lambda *_: True) for base in bases):
            return "keep"
        return "take" if kind != REPOSITORY and self.is_cache(folder, True) else "conflict"

    def _any_new(
        self, folder: str, kind: str, members: list[str], own: Listing, others: list[Listing], counts: Counts
    ) -> bool:
        """Whether, at or below these names, `own` has a file or lacks one in a way that none of the `others` does."""
        for name in members:
            path, entry, versions = names.join(folder, name), own.get(name), [other.get(name) for other in others]
            if any(same(version, entry) for version in versions) or not counts(path, entry, versions):
                continue
            if is_folder(entry) if entry else all(map(is_folder, versions)):
                inner = [self.remote.entries(side) for side in (entry, *versions)]
                if self._any_new(path, kind, _names_in(inner), inner[0], inner[1:], counts):
                    return True
            elif kind != REPOSITORY or not any(self._stages_the_same(path, entry, each) for each in versions):
                return True
        return False

    def _same_data(self, folder: str, family: Family, a: Listing, b: Listing) -> bool:
        """Whether two versions hold a family alike, apart from what reading it does. When unsure, they do not."""
        differing = [name for name in family.members if not same(family.data(a, name), family.data(b, name))]
        # The last reader to close a SQLite database copies the log into it and removes the log.
        log_name = f"{family.main}-wal"
        if family.kind != SQLITE or differing != [family.main, log_name]:
            return not differing
        logged, closed = (a, b) if family.data(a, log_name) else (b, a)
        before, after = logged.get(family.main), closed.get(family.main)
        if not before or not after or family.data(closed, log_name):
            return False
        log = self._bytes_of(logged[log_name], names.join(folder, log_name))
        if not log or (before.type, after.type, before.mode) != ("file", "file", after.mode):
            return False
        try:
            return checkpointed_digest(self.read(before, names.join(folder, family.main)), log) == after.digest
        except HandoffError as error:
            if not is_damage(error):
                raise
            return False

    def _stages_the_same(self, path: str, *sides: Side) -> bool:
        """Whether a path in a repository is an index that was only refreshed."""
        if names.name_of(path) != "index":
            return False
        nothing = git_index.Index([], [])
        a, b = (git_index.decode(self._bytes_of(side, path) or b"") if side else nothing for side in sides)
        return a is not None and not a.link and a == b

    def _bytes_of(self, entry: Entry, path: str) -> bytes | None:
        try:
            return b"".join(self.read(entry, path)) if entry.type == "file" and entry.size <= MAX_PARSED_BYTES else None
        except HandoffError as error:
            # An old version that is lost proves nothing, and must not stop the work that replaces it.
            if not is_damage(error):
                raise
            return None


def _names_in(listings: Sequence[Listing]) -> list[str]:
    return list({name: None for listing in listings for name in listing})


def _is_one_of(bases: list[Listing], members: list[str], local: Listing) -> bool:
    return any(all(same(local.get(name), base.get(name)) for name in members) for base in bases)
