import base64
import math
import time
from collections.abc import AsyncIterator
from typing import Literal

from .._results import STREAMS, InputResult, LogBytes, LogChunk, OnLog, Until, is_over
from .._wire import POLL_SECONDS
from ..models import Operation
from ..params import OperationRequest
from . import endpoints


class AsyncOperations(endpoints.AsyncOperations):
    async def wait(self, id: str, *, until: Until = "settled", timeout_seconds: float = math.inf) -> Operation:
        """Waits until it has ended or, unless `until` is "ended", needs a person. A timeout returns it as it is."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            wait = math.ceil(min(POLL_SECONDS, max(0, deadline - time.monotonic())))
            operation = await self.get(id, wait=wait, until=until)
            if is_over(operation, until) or time.monotonic() >= deadline:
                return operation

    def logs(self, id: str, *, follow: bool = False, until: Until = "settled") -> AsyncIterator[LogChunk]:
        """The log so far, as text. With `follow`, also what comes for as long as `wait` would wait."""
        return self._chunks(id, follow, until, "utf8")

    async def log_bytes(self, id: str, *, follow: bool = False, until: Until = "settled") -> AsyncIterator[LogBytes]:
        """Like `logs`, with the exact bytes that were printed."""
        async for chunk in self._chunks(id, follow, until, "base64"):
            yield LogBytes(chunk.stream, base64.b64decode(chunk.text))

    async def _chunks(
        self, id: str, follow: bool, until: Until, encoding: Literal["utf8", "base64"]
    ) -> AsyncIterator[LogChunk]:
        stdout, stderr, wait = 0, 0, POLL_SECONDS if follow else 0
        while True:
            page = await self.log_page(id, stdout=stdout, stderr=stderr, encoding=encoding, wait=wait)
            for stream, text in zip(STREAMS, (page.stdout, page.stderr), strict=True):
                if text:
                    yield LogChunk(stream, text)
            stdout, stderr = page.next.stdout, page.next.stderr
            if page.done:
                return
            if page.stdout or page.stderr:
                continue
            if not wait:
                return
            operation = await self.get(id)
            if is_over(operation, until):
                # One more read, for what was printed between the empty page and the end.
                wait = 0
            elif is_over(operation, "settled"):
                # The log route does not wait while a person is needed.
                await self.wait(id, until=until, timeout_seconds=1)

    async def _run(
        self, workspace: str, request: OperationRequest, key: str | None, until: Until, on_log: OnLog | None
    ) -> Operation:
        operation = await self.submit(workspace, request, idempotency_key=key)
        if on_log:
            async for chunk in self.logs(operation.id, follow=True, until=until):
                on_log(chunk)
        return operation if is_over(operation, until) else await self.wait(operation.id, until=until)

    async def _run_keeping_log(
        self, workspace: str, request: OperationRequest, key: str | None, until: Until, on_log: OnLog | None
    ) -> InputResult:
        chunks: list[LogChunk] = []

        def keep(chunk: LogChunk) -> None:
            chunks.append(chunk)
            if on_log:
                on_log(chunk)

        operation = await self._run(workspace, request, key, until, keep)
        stdout, stderr = ("".join(chunk.text for chunk in chunks if chunk.stream == stream) for stream in STREAMS)
        return InputResult(stdout=stdout, stderr=stderr, operation=operation)
