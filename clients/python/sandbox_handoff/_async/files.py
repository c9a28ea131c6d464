from collections.abc import AsyncGenerator
from functools import partial

import httpx

from .._checks import MIB, ArchiveCheck, DigestCheck
from .._disk import StagedFile, StrPath
from .._wire import Call, Source, file_route, segment, source_route
from . import endpoints
from .runtime import off_loop


class AsyncFiles(endpoints.AsyncFiles):
    async def read(self, source: Source, path: str) -> bytes:
        """The whole file in memory, verified."""

        async def verified(response: httpx.Response) -> bytes:
            check, content = DigestCheck(response), await response.aread()
            check.add(content)
            check.finish()
            return content

        return await self._api.send(_file_call(source, path), verified)

    def stream(self, source: Source, path: str) -> AsyncGenerator[bytes, None]:
        """A file of any size, as it arrives. The stream raises at its end unless the whole was verified."""
        return self._api.stream(_file_call(source, path), DigestCheck)

    async def download(self, source: Source, path: str, destination: StrPath) -> None:
        """Saves a file of any size. `destination` appears, or is replaced, only once its bytes are verified."""

        async def save(response: httpx.Response) -> None:
            check = DigestCheck(response)
            with StagedFile(destination) as file:
                async for chunk in response.aiter_bytes(MIB):
                    check.add(chunk)
                    await off_loop(partial(file.write, chunk))
                check.finish()
                await off_loop(file.commit)

        await self._api.send(_file_call(source, path), save)

    def archive(
        self, source: Source, *, path: str | None = None, gzip: bool = False, prefix: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """A tar, whose chunks the service verifies as it goes. The stream raises at its end unless all arrived."""
        call = Call("GET", f"{source_route(source)}/archive", {"path": path, "gzip": gzip, "prefix": prefix})
        return self._api.stream(call, lambda _: ArchiveCheck(gzip))

    def open_link(self, url: str) -> AsyncGenerator[bytes, None]:
        """Like `stream`, for an address that `link` gave. It is asked of this client's service, whatever its host."""
        token = httpx.URL(url).path.rpartition("/")[2]
        return self._api.stream(Call("GET", f"/v1/links/{segment(token)}"), DigestCheck)


def _file_call(source: Source, path: str) -> Call:
    return Call("GET", f"{source_route(source)}/files/{file_route(path)}")
