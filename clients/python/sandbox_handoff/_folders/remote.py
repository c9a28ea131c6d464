from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

from .._errors import HandoffError, if_found
from .packs import decode_pack, read_frames
from .tree import EMPTY, EMPTY_NODE, Entry, Listing, Side, decode_node, is_folder, summary

if TYPE_CHECKING:
    from .._sync.client import Handoff

T = TypeVar("T")

Base = dict[str, Any]
"""A stored tree: a `version` with its `treeDigest`, or an `operation`."""

# Under the API's limit of 50,000, and a body of about 1 MiB.
DIGESTS_PER_REQUEST = 16_000


def batches(items: Iterable[T], size_of: Callable[[T], int], max_bytes: int, max_items: int) -> Iterator[list[T]]:
    batch: list[T] = []
    held = 0
    for item in items:
        batch.append(item)
        held += size_of(item)
        if held >= max_bytes or len(batch) >= max_items:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _requests(digests: Iterable[str]) -> Iterator[list[str]]:
    return batches(dict.fromkeys(digests), lambda _: 0, 1, DIGESTS_PER_REQUEST)


class Remote:
    """The tenant's stored objects and trees, through the API."""

    def __init__(self, client: "Handoff") -> None:
        self._client = client
        self._is_local = httpx.URL(client._api.settings.url).host in ("localhost", "127.0.0.1", "::1")
        self._at_hand = {EMPTY.node: EMPTY_NODE}
        self._listings: dict[str, Listing] = {}

    def also_use(self, objects: Mapping[str, bytes]) -> None:
        """These verified objects are not fetched, and need not be stored any more."""
        self._at_hand.update(objects)

    def find(self, workspace: str, base: Base) -> str | None:
        """The digest of a base's top record. None once retention has removed it."""
        if "operation" in base:
            trees = if_found(lambda: self._client.operations.trees(base["operation"]))
            return trees.result.tree_node if trees and trees.result else None
        version = if_found(lambda: self._client.workspaces.version(workspace, base["version"]))
        return version.tree_node if version and version.tree_digest == base["treeDigest"] else None

    def tree(self, labelled: str) -> Entry:
        node = labelled.removeprefix("sha256:")
        self._at_hand.update(self.objects([node]))
        return summary(node, self.listing(node).values())

    def load(self, trees: Iterable[Entry]) -> list[str]:
        """Fetches every record of these trees, with one request for each depth, and returns their digests."""
        seen: dict[str, None] = {}
        level = list(trees)
        while fresh := {folder.node: folder for folder in level if folder.node not in seen}:
            self._at_hand.update(self.objects(fresh))
            seen.update(dict.fromkeys(fresh))
            level = [inner for folder in fresh.values() for inner in self.entries(folder).values() if is_folder(inner)]
        return list(seen)

    def entries(self, folder: Side) -> Listing:
        """What an entry holds: nothing, unless it is a folder."""
        return self.listing(folder.node) if folder and folder.type == "folder" else {}

    def listing(self, node: str) -> Listing:
        if node not in self._listings:
            self._listings[node] = decode_node(self.objects([node])[node])
        return self._listings[node]

    def lookup(self, tree: Entry, path: str) -> Side:
        entry: Side = tree
        for name in path.split("/"):
            entry = self.entries(entry).get(name)
        return entry

    def missing(self, digests: Iterable[str]) -> set[str]:
        """Those that the service lacks or knows to be damaged."""
        return {each for group in _requests(digests) for each in self._client.objects.missing(digests=group).missing}

    def objects(self, digests: Iterable[str]) -> dict[str, bytes]:
        """Verified, and in memory."""
        found: dict[str, bytes] = {}
        for group in _requests(digests):
            found.update({digest: self._at_hand[digest] for digest in group if digest in self._at_hand})
            verify = False
            while wanted := [digest for digest in group if digest not in found]:
                try:
                    self._fetch(wanted, verify, found)
                except HandoffError as error:
                    got_further = any(digest in found for digest in wanted)
                    if error.code == "content_corrupt" and not verify:
                        # When the service checks too, it tries other copies and records the damage.
                        verify = True
                    elif not (got_further and error.code in ("service_unreachable", "invalid_frame")):
                        raise
        return found

    def _fetch(self, digests: list[str], verify: bool, found: dict[str, bytes]) -> None:
        with closing(self._client.objects.fetch(digests=digests, verify=verify, compress=not self._is_local)) as body:
            for header, pack in read_frames(body):
                if "error" in header:
                    raise HandoffError(header["error"]["code"], header["error"]["message"])
                if pack:
                    found.update(decode_pack(pack))
        if not all(digest in found for digest in digests):
            raise HandoffError("service_unreachable", "a download ended early; try again")
