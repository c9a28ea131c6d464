from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from typing_extensions import TypedDict

from .._disk import StrPath
from .._errors import HandoffError, if_found, is_damage
from .._results import OnProgress, Progress, PushPreview, PushResult
from ..models import Operation
from ..params import ImportRequest
from . import names
from .families import REPOSITORY, families_in, folder_family
from .folder import Folder, Synced, is_half_written
from .ignore import unversioned
from .packs import encode_pack
from .remote import Base, Remote, batches
from .scan import Scan, keeps_changing, read_chunk
from .scope import Scope
from .tree import EMPTY, Entry, Side, is_folder, same
from .warnings import looks_secret, repository_warnings

if TYPE_CHECKING:
    from .._sync.client import Handoff

SCANS_BEFORE_GIVING_UP = 4
PACK_BYTES = 8 * 1024 * 1024
PACK_OBJECTS = 2048


class PushOptions(TypedDict, total=False):
    overwrite: bool
    """This folder's files win over the head's, instead of merging from the last sync."""
    replace: bool
    """Also remove what the folder lacks."""
    gitignore: bool
    """Leave out what the folder's `.gitignore` files match, unless git tracks it."""
    task: str
    require_approval: bool
    idempotency_key: str


@dataclass
class Comparison:
    added: list[str] = field(default_factory=list)
    modified: list[str] = field(default_factory=list)
    lacked: list[str] = field(default_factory=list)
    # An import replaces a family whole, so what this folder's copy of one lacks goes even without `replace`.
    gone_with_family: set[str] = field(default_factory=set)


@dataclass
class Survey:
    scan: Scan
    preview: PushPreview
    # What the service lacks: each chunk's path, digest, offset and size, and folder records by their digests.
    chunks: list[tuple[str, str, int, int]]
    nodes: list[tuple[str, bytes]]
    unseen: list[str]


class Push:
    def __init__(self, client: "Handoff", path: StrPath, name: str, options: PushOptions, tell: OnProgress) -> None:
        if unknown := set(options) - PushOptions.__optional_keys__:
            raise TypeError(f"push() got an unexpected keyword argument {unknown.pop()!r}")
        self._client, self._name, self._options, self._tell = client, name, options, tell
        self._folder = Folder(path, client._home)
        if not self._folder.exists():
            raise HandoffError("invalid_path", f"there is no folder {self._folder.path}")
        self._remote = Remote(client)
        self._workspace = if_found(lambda: client.workspaces.get(name))
        self._memory = self._folder.recall(client, self._workspace) if self._workspace else {}
        synced = self._memory.get("synced")
        self._base = synced.get("pushBase", synced["base"]) if synced and not options.get("overwrite") else None
        if self._base:
            self._reference = self._remote.find(name, self._base)
            if not self._reference:
                raise _base_pruned(name, self._base)
        else:
            self._reference = client.workspaces.version(name).tree_node if self._workspace else None

    def preview(self) -> PushPreview:
        return self._survey().preview

    def run(self) -> PushResult:
        survey = self._upload_still()
        folder, operations, base = self._folder, self._client.operations, self._base or {}
        try:
            submitted = self._submit(survey.scan, base.get("version"), base.get("operation"))
        except HandoffError as error:
            if error.code != "idempotency_conflict":
                raise
            # The first push with this key has itself moved the folder's base. The service compares all the rest.
            request = operations.get(error.details["operation"]).request.to_dict()
            earlier = self._submit(survey.scan, request.get("baseVersion"), request.get("baseOperation"))
            return PushResult(**dict(survey.preview), operation=operations.wait(earlier.id))
        workspace = self._workspace or self._client.workspaces.get(self._name)
        synced: Synced = {
            "base": {"operation": submitted.id},
            "absent": survey.unseen + survey.preview.left_behind,
            "unseen": survey.unseen,
            "identity": folder.identity(),
        }
        head = self._workspace.head if self._workspace else 0
        # Before waiting, so that a push that is interrupted, held or approved later still counts once it completes.
        folder.remember(workspace, {**self._memory, "pushing": dict(synced) if base else {**synced, "head": head}})
        folder.cache.save()
        operation = operations.wait(submitted.id)
        if operation.state == "completed":
            if not base and operation.base_version != head:
                result = self._remote.find(self._name, synced["base"])
                synced["absent"] = synced["unseen"] = self._compare(result, survey.scan).lacked
            folder.remember(workspace, {"synced": synced})
            folder.save_base_copy(self._remote, workspace, synced["base"])
        return PushResult(**dict(survey.preview), operation=operation)

    def _submit(self, scan: Scan, base_version: int | None, base_operation: str | None) -> Operation:
        options = self._options
        request: ImportRequest = {
            "kind": "import",
            "tree": f"sha256:{scan.tree.node}",
            "mode": "replace" if options.get("replace") else "overlay",
            "overwrite": options.get("overwrite", False),
            "task": options.get("task", "main"),
            "require_approval": options.get("require_approval", False),
        }
        if base_version is not None:
            request["base_version"] = base_version
        if base_operation is not None:
            request["base_operation"] = base_operation
        return self._client.operations.submit(self._name, request, idempotency_key=options.get("idempotency_key"))

    def _upload_still(self) -> Survey:
        """Uploads the folder as one scan saw it, scanning again when a file changes under way."""
        for _ in range(SCANS_BEFORE_GIVING_UP - 1):
            try:
                return self._upload(self._survey())
            except HandoffError as error:
                if error.code != "tree_changing":
                    raise
                # A write through mmap may have moved no timestamp.
                self._folder.cache.forget()
        return self._upload(self._survey())

    def _upload(self, survey: Survey) -> Survey:
        def chunks() -> Iterator[tuple[str, bytes]]:
            for path, digest, offset, size in survey.chunks:
                if (data := read_chunk(self._folder.root, path, digest, offset, size)) is None:
                    raise keeps_changing(path)
                yield digest, data

        sent = 0
        for objects in (chunks(), survey.nodes):
            for batch in batches(objects, lambda each: len(each[1]), PACK_BYTES, PACK_OBJECTS):
                self._client.objects.upload_pack(encode_pack(batch))
                sent += sum(len(data) for _, data in batch)
                self._tell(Progress("upload", sent, survey.preview.bytes_to_upload))
        return survey

    def _survey(self) -> Survey:
        folder, replace = self._folder, self._options.get("replace", False)
        settings = self._workspace.settings if self._workspace else None
        exclude = unversioned(settings.exclude, settings.carry) if settings else []
        scope = Scope(folder.root, exclude, self._options.get("gitignore", False))
        scan = Scan(folder.root, scope, self._omits, folder.cache, self._tell)
        self._remote.also_use(scan.nodes)

        # Asking about everything, not only what changed, lets a push heal damage too.
        wants = {each[0]: (path, *each) for path, file in scan.files.items() for each in file.objects()}
        missing = self._remote.missing([*wants, *scan.nodes])
        chunks = [want for digest, want in wants.items() if digest in missing]
        nodes = [(digest, data) for digest, data in scan.nodes.items() if digest in missing]

        found = self._compare(self._reference, scan)
        gone = found.gone_with_family if self._base or self._options.get("overwrite") else set()
        absent = [] if replace else [path for path in found.lacked if path not in gone]
        never_held = set(self._memory["synced"]["unseen"] if self._base else absent)
        if self._base:
            self._refuse_unseen(found.modified, never_held)
        unseen = [path for path in absent if not never_held.isdisjoint(names.ancestry(path))]
        deleted = sorted(set(absent) - set(unseen), key=names.order)
        preview = PushPreview(
            files=scan.tree.count,
            bytes=scan.tree.size,
            bytes_to_upload=sum(size for _, _, _, size in chunks) + sum(len(data) for _, data in nodes),
            added=found.added,
            modified=found.modified,
            removed=[path for path in found.lacked if replace or path in gone],
            left_behind=[path for path in deleted if not names.lstat(names.on_disk(folder.root, path))],
            likely_secrets=list(filter(looks_secret, found.added + found.modified)),
            warnings=list(repository_warnings(folder.root, scan.folders, scope.damaged_indexes)),
            skipped=scan.skipped,
        )
        return Survey(scan, preview, chunks, nodes, unseen)

    def _omits(self, path: str) -> bool:
        return path == self._folder.home_inside or is_half_written(path)

    def _refuse_unseen(self, modified: list[str], never_held: set[str]) -> None:
        """The base holds these, so the service would take them for edits."""
        above = {each for path in never_held for each in names.ancestry(path) if not self._options.get("replace")}
        for path in modified:
            if path in above or not never_held.isdisjoint(names.ancestry(path)):
                advice = "pull first, or push with overwrite=True"
                message = f"the workspace has its own {path}, which this folder never held; {advice}"
                raise HandoffError("target_exists", message)

    def _compare(self, reference: str | None, scan: Scan) -> Comparison:
        found = Comparison()
        try:
            before = self._remote.tree(reference) if reference else EMPTY
            self._remote.load([before])
            self._compare_folder("", before, scan.tree, None, found)
        except HandoffError as error:
            # Damage to the old tree must not stop the push that may heal it.
            if not is_damage(error):
                raise
        for paths in (found.added, found.modified, found.lacked):
            paths.sort(key=names.order)
        return found

    def _compare_folder(self, folder: str, before: Side, after: Entry, brought: bool | None, found: Comparison) -> None:
        """`brought` is None outside a family. Inside one, it says whether the push brings the outermost."""
        old, new = self._remote.entries(before), self._remote.entries(after)
        both = [*old.values(), *new.values()]
        if brought is None and folder_family(names.name_of(folder), both):
            kind = folder_family(names.name_of(folder), new.values())
            brought = "HEAD" in new if kind == REPOSITORY else kind is not None
        with_main = {name for family in families_in(both) if family.main in new for name in family.members}
        for name in {**old, **new}:
            path, was, now = names.join(folder, name), old.get(name), new.get(name)
            if same(was, now):
                continue
            if not now:
                found.lacked.append(path)
                if name in with_main if brought is None else brought:
                    found.gone_with_family.add(path)
            elif not was and not now.count:
                found.added.append(path)
            elif was and not (is_folder(was) and is_folder(now)):
                found.modified.append(path)
            if now and is_folder(now):
                self._compare_folder(path, was, now, brought, found)


def _base_pruned(name: str, base: Base) -> HandoffError:
    what = f"version {base['version']}" if "version" in base else f"the result of {base['operation']}"
    return HandoffError(
        "base_pruned",
        f"this folder was last synced with {what}, which {name} no longer keeps, so its edits cannot be told from "
        "older files. Pull into a new folder and repeat them there, or push with overwrite=True to make these win",
    )
