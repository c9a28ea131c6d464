import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._disk import StrPath
from .._errors import HandoffError
from .._results import OnProgress, Progress, PullResult
from .._wire import Source, source_fields
from . import names
from .deliver import Delivery
from .families import families_in
from .folder import Folder, Memory, Synced, is_half_written
from .plan import Plan, Sides
from .remote import Base, Remote
from .scan import Scan, read_chunk
from .scope import Scope
from .tree import EMPTY, Entry, is_folder

if TYPE_CHECKING:
    from .._sync.client import Handoff

PATHS_IN_A_MESSAGE = 10


def pull(client: "Handoff", path: StrPath, source: Source, overwrite: bool, tell: OnProgress) -> PullResult:
    """Starts from what the disk holds now, so it also finishes what an earlier attempt left."""
    folder, remote = Folder(path, client._home), Remote(client)
    name, node, outcome = _target_of(client, remote, source)
    workspace, target, base = client.workspaces.get(name), remote.tree(node), outcome["base"]
    exists = folder.exists()
    memory: Memory = folder.recall(client, workspace) if exists else {}
    synced, pulling = memory.get("synced"), memory.get("pulling", [])

    def tree_of(known: Base | None) -> Entry:
        copied = folder.load_base_copy(remote, workspace, known) if known else None
        found = copied or (remote.find(name, known) if known else None)
        return remote.tree(found) if found else EMPTY

    bases = [tree_of(known) for known in (synced["base"] if synced else None, *pulling)]
    scan = None
    if exists:
        scan = Scan(folder.root, Scope(folder.root), _omitted(folder, remote, [target, *bases]), folder.cache, tell)
        remote.also_use(scan.nodes)
    remote.load([target, *bases])

    def read(file: Entry, path: str) -> Iterator[bytes]:
        for digest, offset, size in file.objects():
            yield read_chunk(folder.root, path, digest, offset, size) or remote.objects([digest])[digest]

    unscanned = [each.path for each in scan.skipped] if scan else []
    sides = Sides(
        local=scan.tree if scan else EMPTY,
        target=target,
        bases=bases,
        absent=set(synced["absent"] if synced else ()),
        unscanned=unscanned + ([folder.home_inside] if folder.home_inside else []),
        overwrite=overwrite,
        keep_deletions=bool(scan and scan.tree.count and synced and synced["identity"] == folder.identity()),
    )
    plan = Plan(remote, read, sides, workspace.settings)
    _refuse_harm(folder, plan)

    folder.path.mkdir(parents=True, exist_ok=True)
    memory.pop("pushing", None)
    folder.remember(workspace, {**memory, "pulling": [*(each for each in pulling if each != base), base]})
    written = [change.after for change in plan.changes if change.after and not is_folder(change.after)]
    total = sum(entry.size for entry in written)
    delivery = Delivery(folder.root, plan.changes, None if overwrite else scan.stamps if scan else set())
    delivery.run(remote, lambda done: tell(Progress("download", done, total)))
    folder.remember(workspace, {"synced": {**outcome, "identity": folder.identity()}})
    folder.cache.save()
    folder.save_base_copy(remote, workspace, base)
    return PullResult(
        workspace=name,
        version=base.get("version"),
        operation=base.get("operation"),
        tree_digest=f"sha256:{target.digest}",
        written=len(written),
        bytes_written=total,
        removed=sum(1 + change.before.count for change in plan.changes if change.before and not change.after),
        kept=sorted(plan.kept, key=names.order),
        collisions=plan.collisions,
    )


def _target_of(client: "Handoff", remote: Remote, source: Source) -> tuple[str, str, Synced]:
    """The workspace, the digest of the tree's top record, and what to remember once the folder holds it."""
    fields = {name: str(value) for name, value in source_fields(source).items()}
    outcome: Synced = {"base": {}, "absent": [], "unseen": [], "identity": ""}
    if "workspace" in fields:
        version = client.workspaces.version(fields["workspace"], fields["version"])
        outcome["base"] = {"version": version.version, "treeDigest": version.tree_digest}
        return version.workspace, version.tree_node, outcome
    operation = client.operations.get(fields["operation"])
    trees = client.operations.trees(operation.id)
    if not trees.result:
        raise HandoffError("no_result", f"{operation.id} is {operation.state} and has no stored result")
    outcome["base"] = {"operation": operation.id}
    if not operation.handoff:
        outcome["pushBase"] = None
        if trees.base and operation.base_version is not None:
            began = {"version": operation.base_version, "treeDigest": trees.base.tree_digest}
            outcome["pushBase"] = began if remote.find(operation.workspace, began) else None
    return operation.workspace, trees.result.tree_node, outcome


def _omitted(folder: Folder, remote: Remote, trees: list[Entry]) -> Callable[[str], bool]:
    """Leaves out whatever no tree names at the top, so that a pull into a large folder does not read it all."""
    tops = [entry for tree in trees for entry in remote.entries(tree).values()]
    # A name that differs only in case may be the file that the pull would replace.
    named = {names.folded(entry.name) for entry in tops}
    present = [Entry("file", names.from_bytes(name), 0) for name in os.listdir(folder.root)]
    for family in families_in(tops + present, by_name_alone=True):
        if names.folded(family.main) in named:
            named.update(map(names.folded, family.members))

    def omits(path: str) -> bool:
        is_unrelated = "/" not in path and names.folded(path) not in named and not is_half_written(path)
        return is_unrelated or path == folder.home_inside

    return omits


def _refuse_harm(folder: Folder, plan: Plan) -> None:
    home = folder.home_inside
    for change in plan.changes:
        if home and (change.path == home or (names.is_within(home, change.path) and not is_folder(change.after))):
            raise HandoffError("invalid_path", f"the pull would replace Handoff's home at {home}; pull elsewhere")
    if plan.conflicts:
        paths = sorted(plan.conflicts, key=names.order)
        raise HandoffError(
            "local_changes",
            f"nothing was changed, because the pull would destroy local work: {_some_of(paths)}. Push it or move it "
            "away first, or discard it with overwrite=True. A database or a repository counts as a whole",
            {"paths": paths},
        )
    if plan.collisions and _ignores_case(folder.path):
        groups = _some_of([" from ".join(group) for group in plan.collisions])
        raise HandoffError(
            "case_collision",
            f"nothing was changed, because this file system cannot tell {groups}. "
            "Rename one of each, or pull to a case-sensitive volume",
            {"collisions": plan.collisions},
        )


def _ignores_case(path: Path) -> bool:
    nearest = next(each for each in (path, *path.parents) if each.exists())
    with tempfile.TemporaryDirectory(prefix=".handoff-case-", dir=nearest) as probe:
        return (nearest / Path(probe).name.upper()).exists()


def _some_of(items: list[str]) -> str:
    more = len(items) - PATHS_IN_A_MESSAGE
    return ", ".join(items[:PATHS_IN_A_MESSAGE]) + (f" and {more} more" if more > 0 else "")
