"""Decides which entries of a folder a push sends, by the rules under Exclusions in docs/workspaces.md."""

import os
import posixpath
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from . import names
from .families import families_in, folder_family
from .git_index import MAX_INDEX_BYTES, Tracked, Tracking, read_tracked
from .ignore import Patterns, in_repository
from .tree import Listing

# Git, too, passes over a larger ignore file.
MAX_IGNORE_FILE_BYTES = 100 * 1024 * 1024
DATABASE_HEADER = re.compile(b"SQLite format 3|.{8}DUCK", re.DOTALL)


def open_file(path: bytes) -> int:
    """Follows no link, and does not wait at a pipe."""
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def read_start(root: bytes, path: str, max_bytes: int) -> bytes | None:
    """None unless it is a file within reach. The path may be absolute, or leave the root."""
    try:
        stats = os.lstat(names.on_disk(root, path))
        if not stat.S_ISREG(stats.st_mode):
            return None
        with open(open_file(names.on_disk(root, path)), "rb") as file:
            return file.read(min(max_bytes, stats.st_size))
    except OSError:
        return None


def resolve_from(folder: str, written: str) -> str:
    return posixpath.normpath(posixpath.join(folder, written))


def pointer_of(root: bytes, work_tree: str) -> str | None:
    """Where the `.git` file of a linked worktree or a submodule leads."""
    written = re.match(rb"gitdir: ([^\0\r\n]+)", read_start(root, names.join(work_tree, ".git"), 8192) or b"")
    return resolve_from(work_tree, names.from_bytes(written[1])) if written else None


@dataclass(frozen=True)
class WorkTree:
    tracked: Tracked
    # A path from the root becomes one from the work tree by losing this many characters and gaining this start.
    cut: int
    start: str


@dataclass(frozen=True)
class View:
    """In a unit, such as a git folder, only patterns about `.git` count. A passage only leads to tracked paths."""

    kind: Literal["filtered", "unit", "passage"] = "filtered"
    work_trees: tuple[WorkTree, ...] = ()
    # Nearest first, each with the length of the path that it starts from.
    ignore_files: tuple[tuple[int, Patterns], ...] = ()
    # Whether each file that follows its family, and not the patterns, is kept.
    companions: dict[str, bool] = field(default_factory=dict)

    def track(self, path: str, is_folder: bool) -> Tracking | None:
        for tree in self.work_trees:
            if tracking := tree.tracked.of(names.to_bytes(names.join(tree.start, path[tree.cut :])), is_folder):
                return tracking
        return None

    def ignores(self, path: str, is_folder: bool) -> bool:
        verdicts = (patterns.verdict(path[cut:], is_folder) for cut, patterns in self.ignore_files)
        return next((verdict for verdict in verdicts if verdict is not None), False)


UNIT = View("unit")


class Scope:
    def __init__(self, root: bytes, exclude: Sequence[str] = (), gitignore: bool = False) -> None:
        self._root = root
        self._gitignore = gitignore
        self._has_rules = bool(exclude) or gitignore
        self._patterns = Patterns(exclude)
        self._patterns_in_unit = in_repository(exclude)
        self.damaged_indexes: list[str] = []

    def enter(self, view: View, folder: str, listing: Listing) -> View:
        """Takes in what a folder's entries say about it: ignore files, a repository, families."""
        if view.kind == "unit" or not self._has_rules:
            return view
        if view.kind == "filtered":
            if folder_family("", listing.values()):
                return UNIT
            if ".git" in listing:
                # A repository answers only to its own ignore files.
                view = self._with_repository(replace(view, ignore_files=()), folder, len(folder) + bool(folder), "")
                if listing[".git"].type == "folder":
                    view = self._with_ignore_file(view, folder, ".git/info/exclude")
            elif not folder:
                view = self._with_repository_above(view)
            if ".gitignore" in listing:
                view = self._with_ignore_file(view, folder, ".gitignore")
        return replace(view, companions=self._companions(view, folder, listing))

    def admit(self, view: View, path: str, is_folder: bool) -> View | None:
        """The view of an entry, given that of its folder. None if the entry is left out."""
        if not self._has_rules:
            return view
        if path in view.companions:
            return view if view.companions[path] else None
        if view.kind == "unit" or (view.kind == "filtered" and names.name_of(path) == ".git"):
            return None if self._patterns_in_unit.excludes(path, is_folder) else UNIT
        if view.kind == "filtered" and not (self._patterns.excludes(path, is_folder) or view.ignores(path, is_folder)):
            return view
        tracking = view.track(path, is_folder)
        return View("filtered" if tracking == "submodule" else "passage", view.work_trees) if tracking else None

    def _companions(self, view: View, folder: str, listing: Listing) -> dict[str, bool]:
        companions = {}
        for family in families_in(listing.values(), by_name_alone=True):
            main = names.join(folder, family.main)
            kept = self.admit(view, main, False) is not None
            # Names are reason enough to keep a file but not to drop one.
            named_alike = all(name.startswith(family.main) for name in family.members)
            if kept or (named_alike and DATABASE_HEADER.match(read_start(self._root, main, 16) or b"")):
                for path in (names.join(folder, name) for name in family.members[1:]):
                    companions[path] = kept or view.track(path, False) is not None
        return companions

    def _with_ignore_file(self, view: View, folder: str, name: str) -> View:
        path = names.on_disk(self._root, names.join(folder, name))
        stats = names.lstat(path) if self._gitignore else None
        if not stats or not stat.S_ISREG(stats.st_mode) or stats.st_size > MAX_IGNORE_FILE_BYTES:
            return view
        # One that cannot be read fails the push, which would otherwise send what it was to hold back.
        with open(open_file(path), "rb") as file:
            lines = re.split(r"\r?\n", names.from_bytes(file.read()).removeprefix("\ufeff"))
        return replace(view, ignore_files=((len(folder) + bool(folder), Patterns(lines)), *view.ignore_files))

    def _with_repository(self, view: View, work_tree: str, cut: int, start: str) -> View:
        named = pointer_of(self._root, work_tree) or names.join(work_tree, ".git")
        for git_folder in [named, *_after_move(named)]:

            def read(name: str, folder: str = git_folder) -> bytes | None:
                return read_start(self._root, names.join(folder, name), MAX_INDEX_BYTES)

            if (index := read("index")) is None:
                continue
            if tracked := read_tracked(index, read):
                return replace(view, work_trees=(WorkTree(tracked, cut, start), *view.work_trees))
            self.damaged_indexes.append(work_tree)
            break
        return view

    def _with_repository_above(self, view: View) -> View:
        root = above = names.from_bytes(self._root)
        while above != "/":
            above = posixpath.dirname(above)
            if os.path.lexists(names.to_bytes(posixpath.join(above, ".git"))):
                return self._with_repository(view, above, 0, posixpath.relpath(root, above))
        return view


def _after_move(git_folder: str) -> list[str]:
    """Git records a linked worktree by absolute path, and the root has another path in each place that holds it."""
    if not re.match("/(.*/)?(worktrees|modules)/", git_folder):
        return []
    parts = git_folder[1:].split("/")[-32:]
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]
