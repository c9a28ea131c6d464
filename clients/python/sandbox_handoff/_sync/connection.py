# Generated from _async/connection.py by `npm run generate:python`. Do not edit.
import io
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import BinaryIO, Generic, TypeVar, cast

import httpx
from pydantic import ValidationError

from .._checks import MIB, Check
from .._errors import HandoffError
from .._model import Model
from .._wire import Backoff, Call, Page, Settings, may_resend, refusal_of, timeout_of, to_wire, unreachable
from .runtime import Outcome, off_loop, sleep

T = TypeVar("T")
M = TypeVar("M", bound=Model)

Content = bytes | str | os.PathLike[str] | BinaryIO | Iterable[bytes]
"""Bytes, text, the path of a file, or a stream. Only a stream cannot be sent again."""

# Long polls must not queue behind each other, and an idle connection is dropped before the service drops it.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)


class Connection:
    def __init__(self, settings: Settings, http: httpx.Client | None) -> None:
        self.settings = settings
        self.http = http or httpx.Client(limits=LIMITS)
        self.has_answered = False

    def read(self, call: Call, content: Content | None = None) -> bytes:
        def body_of(response: httpx.Response) -> bytes:
            return response.read()

        return self.send(call, body_of, content)

    def model(self, call: Call, model: type[M], content: Content | None = None) -> M:
        body = self.read(call, content)
        try:
            # The json module also takes the lone surrogates that JavaScript's strings can hold.
            return model.model_validate(json.loads(body))
        except (ValidationError, ValueError) as error:
            raise refusal_of(200, b"", self.settings.url) from error

    def stream(self, call: Call, checked_by: Callable[[httpx.Response], Check] | None = None) -> Generator[bytes, None]:
        """Resends only until the answer starts, since what has been passed on cannot be taken back."""

        def as_it_is(response: httpx.Response) -> httpx.Response:
            return response

        with closing(self.send(call, as_it_is, leave_open=True)) as response:
            check = checked_by(response) if checked_by else None
            try:
                for chunk in response.iter_bytes():
                    if check:
                        check.add(chunk)
                    yield chunk
            except httpx.RequestError as error:
                raise unreachable(error, self.settings.url) from error
            if check:
                check.finish()

    def send(
        self,
        call: Call,
        consume: Callable[[httpx.Response], Outcome[T]],
        content: Content | None = None,
        leave_open: bool = False,
    ) -> T:
        """Passes a successful answer to `consume`. Both are repeated after a fault, where that is safe."""
        backoff = Backoff(self.settings.resend_seconds)
        is_stream = not (content is None or isinstance(content, bytes | bytearray | memoryview | str | os.PathLike))
        while True:
            retry_after = ""
            try:
                try:
                    response = self._exchange(call, content, leave_open)
                    if response.is_success and leave_open:
                        return consume(response)
                    with closing(response):
                        if response.is_success:
                            return consume(response)
                        retry_after = response.headers.get("retry-after", "")
                        raise refusal_of(response.status_code, response.read(), self.settings.url)
                except httpx.RequestError as cause:
                    raise unreachable(cause, self.settings.url) from cause
            except HandoffError as error:
                pause = backoff.pause(retry_after, self.has_answered)
                if is_stream or pause is None or not may_resend(error, call):
                    raise
            sleep(pause)

    def _exchange(self, call: Call, content: Content | None, is_download: bool) -> httpx.Response:
        if isinstance(content, os.PathLike):
            path = content
            with off_loop(lambda: io.FileIO(path)) as file:
                return self._exchange(call, file, is_download)
        headers = {"accept-encoding": "identity"}
        if self.settings.api_key:
            headers["authorization"] = f"Bearer {self.settings.api_key}"
        if call.idempotency_key:
            headers["idempotency-key"] = call.idempotency_key
        if call.json is not None:
            headers["content-type"], content = "application/json", json.dumps(to_wire(call.json))
        elif content is not None:
            headers["content-type"] = "application/octet-stream"
        request = self.http.build_request(
            call.method,
            self.settings.url + call.path,
            params={name: value for name, value in call.query.items() if value is not None},
            headers=headers,
            content=_body_of(content),
            timeout=timeout_of(call, is_download),
        )
        response = self.http.send(request, stream=True, follow_redirects=False)
        self.has_answered = True
        return response


def _body_of(content: object) -> bytes | str | Iterable[bytes] | None:
    if isinstance(content, bytearray | memoryview):
        return bytes(content)
    if hasattr(content, "read"):
        return _chunks_of(cast(BinaryIO, content))
    return cast(bytes | str | Iterable[bytes] | None, content)


def _chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := off_loop(lambda: file.read(MIB)):
        yield chunk


class Group:
    def __init__(self, api: Connection) -> None:
        self._api = api


class Listing(Generic[T]):
    """Iterate it for every item of every page, or ask for one `page`. Nothing is sent before either."""

    def __init__(self, api: Connection, call: Call, model: type[Page[T]]) -> None:
        self._api = api
        self._call = call
        self._model = model

    def page(self, cursor: str | None = None) -> Page[T]:
        call = replace(self._call, query={**self._call.query, "cursor": cursor}) if cursor else self._call
        return self._api.model(call, self._model)

    def __iter__(self) -> Iterator[T]:
        cursor = None
        while True:
            page = self.page(cursor)
            yield from page.items
            if not (cursor := page.next_cursor):
                return
