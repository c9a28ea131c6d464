import io
import os
import tarfile
import tracemalloc

import httpx
import pytest

from sandbox_handoff import Handoff, HandoffError

MIB = 1024 * 1024


def through(change):
    """A client whose requests reach the real service through `change`."""
    real = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
    return Handoff(http_client=httpx.Client(transport=httpx.MockTransport(lambda r: change(r, real.handle_request))))


def test_a_large_file_moves_in_bounded_memory(either, w, tmp_path):
    size = 48 * MIB
    with (tmp_path / "big").open("wb") as file:
        file.truncate(size)
    tracemalloc.start()
    try:
        assert either.operations.wait(either.files.upload(w, "big", tmp_path / "big").id).state == "completed"
        either.files.download(w, "big", tmp_path / "copy")
        assert sum(map(len, either.files.stream(w, "big"))) == size
        assert sum(map(len, either.files.archive(w))) > size
        assert tracemalloc.get_traced_memory()[1] < size / 3
    finally:
        tracemalloc.stop()
    assert (tmp_path / "copy").stat().st_size == size
    assert (tmp_path / "copy").stat().st_blocks * 512 < MIB


def test_a_path_is_sent_again_from_its_start(handoff, w, tmp_path):
    faults = [httpx.ReadError("lost")]

    def lose_answer(request, send):
        response = send(request)
        if faults:
            response.close()
            raise faults.pop()
        return response

    (tmp_path / "a").write_text("content")
    handoff.operations.wait(through(lose_answer).files.upload(w, "a", tmp_path / "a").id)
    assert (faults, handoff.files.read(w, "a"), len(list(handoff.operations.list(workspace=w)))) == ([], b"content", 1)


@pytest.mark.parametrize("gzip", [False, True])
def test_a_stream_that_a_gateway_ends_early_raises(handoff, w, gzip):
    long_name = "é" * 120
    handoff.operations.wait(handoff.files.upload(w, long_name, os.urandom(100) + bytes(8000)).id)
    whole = b"".join(handoff.files.archive(w, gzip=gzip))
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        assert archive.getnames() == [long_name]

    def cut(request, send):
        response = send(request)
        return httpx.Response(200, headers=response.headers, content=response.read()[: len(whole) // 2 // 8 * 8])

    with pytest.raises(HandoffError, match="^service_unreachable"):
        list(through(cut).files.archive(w, gzip=gzip))
    with pytest.raises(HandoffError, match="^content_corrupt"):
        list(through(cut).files.stream(w, long_name))
