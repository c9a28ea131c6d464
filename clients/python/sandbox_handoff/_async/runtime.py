"""Keeps disk work off the event loop. A push or a pull is mostly that, so it runs in a thread as blocking code."""

import asyncio
import contextvars
import threading
from asyncio import sleep
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

from .._results import OnProgress, Progress
from .._sync.client import Handoff

if TYPE_CHECKING:
    from .client import AsyncHandoff

__all__ = ["Outcome", "folder_job", "off_loop", "sleep"]

T = TypeVar("T")
Outcome = Awaitable[T]


async def off_loop(work: Callable[[], T]) -> T:
    return await _to_its_end(asyncio.ensure_future(asyncio.to_thread(work)))


async def folder_job(
    client: "AsyncHandoff", job: Callable[[Handoff, OnProgress], T], on_progress: OnProgress | None
) -> T:
    bridge = _Bridge(client._api.http)
    settings = client._api.settings
    blocking = Handoff(
        settings.url,
        settings.api_key,
        resend_seconds=settings.resend_seconds,
        home=client._home,
        http_client=httpx.Client(transport=bridge, trust_env=False),
    )
    blocking._api.has_answered = client._api.has_answered

    async def tell(progress: Progress) -> None:
        if on_progress:
            on_progress(progress)

    def work() -> T:
        return job(blocking, lambda progress: bridge.on_loop(tell(progress)))

    # The loop's own threads also look up host names, so jobs that filled them would wait for each other for ever.
    pool = ThreadPoolExecutor(1, "handoff")
    try:
        running = asyncio.wrap_future(pool.submit(contextvars.copy_context().run, work))
        return await _to_its_end(running, bridge.stop)
    finally:
        pool.shutdown(wait=False)


async def _to_its_end(running: "asyncio.Future[T]", stop: Callable[[], None] = lambda: None) -> T:
    """A thread cannot be cancelled, so a cancelled caller waits for it, and nothing touches its files afterwards."""
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stop()
        await asyncio.gather(running, return_exceptions=True)
        raise


class _Bridge(httpx.BaseTransport):
    """Sends a thread's requests through the asynchronous client, with its connections, proxies and hooks."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._loop = asyncio.get_running_loop()
        self._stopped = False
        self._pending: Future[Any] | None = None
        # Without it, a step could begin and end before `stop` can know of it.
        self._lock = threading.Lock()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._pending:
                self._pending.cancel()

    def on_loop(self, step: Coroutine[Any, Any, T], even_if_stopped: bool = False) -> T:
        with self._lock:
            if self._stopped and not even_if_stopped:
                step.close()
                raise CancelledError
            pending = asyncio.run_coroutine_threadsafe(step, self._loop)
            self._pending = pending
        return pending.result()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        own = self._http.build_request(request.method, request.url, headers=request.headers, content=request.read())
        own.extensions = request.extensions
        response = self.on_loop(self._http.send(own, stream=True, follow_redirects=False))
        # The body is passed on decoded.
        headers = [(name, value) for name, value in response.headers.items() if name != "content-encoding"]
        return httpx.Response(response.status_code, headers=headers, stream=_BridgedBody(self, response))


class _BridgedBody(httpx.SyncByteStream):
    def __init__(self, bridge: _Bridge, response: httpx.Response) -> None:
        self._bridge = bridge
        self._response = response
        self._chunks = response.aiter_bytes()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := self._bridge.on_loop(self._next())) is not None:
            yield chunk

    def close(self) -> None:
        self._bridge.on_loop(self._response.aclose(), even_if_stopped=True)

    async def _next(self) -> bytes | None:
        return await anext(self._chunks, None)
