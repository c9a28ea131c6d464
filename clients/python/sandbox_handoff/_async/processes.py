import base64
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Literal

from typing_extensions import Unpack

from .._errors import HandoffError
from .._results import STREAMS, InputResult, LogBytes, LogChunk, OnLog, StartResult, Stream, Until
from .._wire import POLL_SECONDS, command_of
from ..models import Process
from ..params import InputOptions, InputRequest, StartOptions, StartRequest
from . import endpoints
from .operations import AsyncOperations

OnSkipped = Callable[[Stream, int], object]

# A page holds about a MiB of each stream, so one with much less has reached the end.
CAUGHT_UP_BYTES = 64 * 1024


class AsyncProcesses(endpoints.AsyncProcesses):
    async def start(
        self,
        workspace: str,
        name: str,
        line: str | Sequence[str],
        *,
        idempotency_key: str | None = None,
        until: Until = "settled",
        on_log: OnLog | None = None,
        **options: Unpack[StartOptions],
    ) -> StartResult:
        """Starts a line for `sh`, or a program with its arguments, and waits like `run` until its port answers."""
        request: StartRequest = {**options, "kind": "start", "name": name, "command": command_of(line)}
        result = await AsyncOperations(self._api)._run_keeping_log(workspace, request, idempotency_key, until, on_log)
        execution = result.operation.execution
        started = execution.process if execution and result.operation.state == "completed" else None
        return StartResult(**dict(result), process=await self.get(started.id) if started else None)

    async def input(
        self,
        workspace: str,
        name: str,
        content: str | bytes = "",
        *,
        idempotency_key: str | None = None,
        until: Until = "settled",
        on_log: OnLog | None = None,
        **options: Unpack[InputOptions],
    ) -> InputResult:
        """Writes to the standard input of the task's process of that name, and returns what it printed in answer."""
        text = content if isinstance(content, str) else base64.b64encode(content).decode()
        encoding: Literal["utf8", "base64"] = "utf8" if isinstance(content, str) else "base64"
        request: InputRequest = {**options, "kind": "input", "process": name, "content": text, "encoding": encoding}
        return await AsyncOperations(self._api)._run_keeping_log(workspace, request, idempotency_key, until, on_log)

    async def find(self, workspace: str, name: str, *, task: str = "main") -> Process:
        """The task's newest process of that name, which may have ended. Raises `process_not_found`."""
        page = await self.list(workspace=workspace, task=task, name=name, all=True, limit=1).page()
        if not page.items:
            raise HandoffError("process_not_found", f"task {task} of {workspace} has no process named {name}")
        return page.items[0]

    def logs(self, id: str, *, follow: bool = False, on_skipped: OnSkipped | None = None) -> AsyncIterator[LogChunk]:
        """What is kept of its log, as text. `on_skipped` hears of bytes that were dropped unread."""
        return self._chunks(id, follow, on_skipped, "utf8")

    async def log_bytes(
        self, id: str, *, follow: bool = False, on_skipped: OnSkipped | None = None
    ) -> AsyncIterator[LogBytes]:
        """Like `logs`, with the exact bytes that were printed."""
        async for chunk in self._chunks(id, follow, on_skipped, "base64"):
            yield LogBytes(chunk.stream, base64.b64decode(chunk.text))

    async def _chunks(
        self, id: str, follow: bool, on_skipped: OnSkipped | None, encoding: Literal["utf8", "base64"]
    ) -> AsyncIterator[LogChunk]:
        stdout, stderr, wait = 0, 0, POLL_SECONDS if follow else 0
        while True:
            page = await self.log_page(id, stdout=stdout, stderr=stderr, encoding=encoding, wait=wait)
            skipped = (page.skipped.stdout, page.skipped.stderr) if page.skipped else (0, 0)
            for stream, text, lost in zip(STREAMS, (page.stdout, page.stderr), skipped, strict=True):
                if lost and on_skipped:
                    on_skipped(stream, lost)
                if text:
                    yield LogChunk(stream, text)
            # A process that never stops printing would otherwise keep a plain read going for ever.
            caught_up = max(page.next.stdout - stdout, page.next.stderr - stderr) < CAUGHT_UP_BYTES
            if page.done or (caught_up and not follow):
                return
            stdout, stderr = page.next.stdout, page.next.stderr
