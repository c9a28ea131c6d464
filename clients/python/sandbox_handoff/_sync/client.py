# Generated from _async/client.py by `npm run generate:python`. Do not edit.
from collections.abc import Sequence

import httpx
from typing_extensions import Self, Unpack

from .._disk import StrPath
from .._folders.pull import pull
from .._folders.push import Push, PushOptions
from .._results import ExecResult, OnLog, OnProgress, PullResult, PushPreview, PushResult, Until
from .._wire import Source, command_of, settings_of
from ..models import Identity, Operation
from ..params import ExecOptions, ExecRequest, OperationRequest
from .connection import Connection
from .endpoints import Groups
from .files import Files
from .operations import Operations
from .polling import Environments, Events
from .processes import Processes
from .runtime import folder_job


class Handoff(Groups):
    """A client of one service. `url` and `api_key` default to HANDOFF_URL and HANDOFF_API_KEY."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        resend_seconds: float = 60,
        home: StrPath | None = None,
        http_client: httpx.Client | None = None,
    ) -> None:
        self._api = Connection(settings_of(url, api_key, resend_seconds), http_client)
        self._owns_http = http_client is None
        self._home = home
        super().__init__(self._api)
        self.operations = Operations(self._api)
        self.files = Files(self._api)
        self.processes = Processes(self._api)
        self.events = Events(self._api)
        self.environments = Environments(self._api)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections, unless they belong to the caller's `http_client`."""
        if self._owns_http:
            self._api.http.close()

    def whoami(self) -> Identity:
        return self.service.whoami()

    def run(
        self,
        workspace: str,
        request: OperationRequest,
        *,
        idempotency_key: str | None = None,
        until: Until = "settled",
        on_log: OnLog | None = None,
    ) -> Operation:
        """Submits, and waits until it has ended or needs a person. A failed operation is returned, not raised."""
        return self.operations._run(workspace, request, idempotency_key, until, on_log)

    def exec(
        self,
        workspace: str,
        line: str | Sequence[str],
        *,
        idempotency_key: str | None = None,
        until: Until = "settled",
        on_log: OnLog | None = None,
        **options: Unpack[ExecOptions],
    ) -> ExecResult:
        """Runs a line for `sh`, or a program with its arguments, like `run`. A failed run's files become the head."""
        request: ExecRequest = {"on_failure": "keep", **options, "kind": "exec", "command": command_of(line)}
        result = self.operations._run_keeping_log(workspace, request, idempotency_key, until, on_log)
        execution = result.operation.execution
        return ExecResult(**dict(result), exit_code=execution.exit_code if execution else None)

    def push(
        self, folder: StrPath, workspace: str, *, on_progress: OnProgress | None = None, **options: Unpack[PushOptions]
    ) -> PushResult:
        """Imports a folder, uploading only what the service lacks, and waits like `run`."""
        return folder_job(self, lambda by, tell: Push(by, folder, workspace, options, tell).run(), on_progress)

    def preview_push(
        self, folder: StrPath, workspace: str, *, on_progress: OnProgress | None = None, **options: Unpack[PushOptions]
    ) -> PushPreview:
        """What `push` would do. Writes nothing, here or there."""
        return folder_job(self, lambda by, tell: Push(by, folder, workspace, options, tell).preview(), on_progress)

    def pull(
        self, folder: StrPath, workspace: Source, *, overwrite: bool = False, on_progress: OnProgress | None = None
    ) -> PullResult:
        """Brings a folder to a version or a result. Raises `local_changes`, changing nothing, rather than lose work."""
        return folder_job(self, lambda by, tell: pull(by, folder, workspace, overwrite, tell), on_progress)
