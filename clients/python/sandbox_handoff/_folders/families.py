"""A family is a set of files that only make sense together, such as a database and its log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from .tree import Entry, Listing, Side

SQLITE = "SQLite database"
REPOSITORY = "repository"

_LEVELDB = r"\d{6,}\.(?:log|ldb|sst|blob)|(?:MANIFEST|OPTIONS)-\d{6,}|IDENTITY|LOCK|LOG(?:\.old(?:\.\d+)?)?"

# The kind; a companion's name; the main file, if not that name's first group; how one companion must start.
FILE_RULES = [
    (SQLITE, re.compile(r"(.+)-(?:wal|shm|journal)", re.DOTALL), "", ""),
    ("DuckDB database", re.compile(r"(.+)\.wal", re.DOTALL), "", ""),
    ("LMDB database", re.compile(r"(.+\.mdb)-lock", re.DOTALL), "", ""),
    ("LMDB database", re.compile(r"lock\.mdb"), "data.mdb", ""),
    ("LevelDB or RocksDB database", re.compile(_LEVELDB, re.ASCII), "CURRENT", "MANIFEST-"),
]

# A folder is one family if it holds all of these. A name that ends in "/" is a folder's.
FOLDER_RULES = [
    (REPOSITORY, {"HEAD", "objects/", "refs/"}),
    ("Mercurial repository", {"requires", "00changelog.i", "store/"}),
    ("PostgreSQL data folder", {"PG_VERSION", "base/", "global/"}),
    ("MySQL data folder", {"ibdata1", "mysql/"}),
    ("MongoDB data folder", {"WiredTiger", "WiredTiger.wt"}),
]

_HOLDS_NO_DATA = re.compile(r"-shm\Z|-lock\Z|\Alock\.mdb\Z|\ALOG(?:\Z|\.old)")


@dataclass
class Family:
    kind: str
    main: str
    members: list[str]

    def data(self, listing: Listing, name: str) -> Side:
        """A member, unless it is a lock, an empty log or the like, which reading a database leaves behind."""
        entry = listing.get(name)
        if entry and entry.type == "file" and name != self.main and (not entry.size or _HOLDS_NO_DATA.search(name)):
            return None
        return entry


def families_in(entries: Iterable[Entry], *, by_name_alone: bool = False) -> list[Family]:
    """To compare versions of a folder, pass the entries of all, since a log here belongs to the database there."""
    listed = [entry for entry in entries if entry.type == "file"]
    files = {entry.name for entry in listed}
    paged = {entry.name for entry in listed if by_name_alone or _is_whole_pages(entry.size)}
    claims: list[tuple[str, str, str]] = []
    for kind, companion, main, proof in FILE_RULES:
        if main and main not in files:
            continue
        found = [(match[0], main or match[1], kind) for match in map(companion.fullmatch, files) if match]
        if any(name.startswith(proof) for name, _, _ in found):
            claims += [claim for claim in found if claim[1] in files]
    families: dict[str, Family] = {}
    taken: set[str] = set()
    # In name order a main file comes before the companions that are named after it.
    for name, main, kind in sorted(claims):
        # "travel" and "travel-journal" may be two notes, unless the first has the size of a database.
        is_a_note = name == f"{main}-journal" and "." not in main and main not in paged
        if not (is_a_note or main in taken or name in taken or name in families):
            families.setdefault(main, Family(kind, main, [main])).members.append(name)
            taken.add(name)
    return list(families.values())


def folder_family(name: str, entries: Iterable[Entry]) -> str | None:
    """The kind of a folder that is one family with everything below it."""
    if name == ".git":
        return REPOSITORY
    found = {f"{entry.name}/" if entry.type == "folder" else entry.name for entry in entries}
    return next((kind for kind, marks in FOLDER_RULES if marks <= found), None)


def logs_of(path: str, size: int) -> list[str]:
    """Where a file would have its logs, if by its size it can be a database."""
    return [f"{path}-wal", f"{path}-journal", f"{path}.wal"] if _is_whole_pages(size) else []


def _is_whole_pages(size: int) -> bool:
    return size > 0 and size % 512 == 0
