import asyncio
import inspect
import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest

from sandbox_handoff import AsyncHandoff, Handoff

CLI = ["node", str(Path(__file__).parents[3] / "dist/handoff.js")]


@pytest.fixture(scope="session", autouse=True)
def service(tmp_path_factory):
    """The built service, which clients find through the environment as a user's do."""
    folder = tmp_path_factory.mktemp("service")
    (folder / "config.json").write_text('{"environments": {"local": {"adapter": "local", "isolation": "none"}}}')
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HANDOFF_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        own = {"HANDOFF_HOME": str(folder / "home"), "HANDOFF_CONFIG": str(folder / "config.json")}
        env = {**os.environ, **own, "HANDOFF_LOG_LEVEL": "warn"}
        with subprocess.Popen([*CLI, "serve", "--port", "0", "--json"], env=env, stdout=subprocess.PIPE) as server:
            try:
                printed = b""
                while not printed.endswith(b"\n}\n") and (line := server.stdout.readline()):
                    printed += line
                patch.setenv("HANDOFF_URL", json.loads(printed)["url"])
                patch.setenv("HANDOFF_API_KEY", json.loads(printed)["key"])
                patch.setenv("HANDOFF_HOME", str(folder / "client"))
                yield
                with Handoff() as handoff:
                    handoff.environments.drain("local")
            finally:
                server.terminate()


@pytest.fixture
def w():
    return f"w-{uuid.uuid4().hex}"


@pytest.fixture
def handoff():
    with Handoff() as client:
        yield client


class Waited:
    """The asynchronous client, with each call and iteration run to its end, so that one test serves both clients."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        return Waited(getattr(self._target, name), self._loop)

    def __call__(self, *args, **keywords):
        result = self._target(*args, **keywords)
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else Waited(result, self._loop)

    def __iter__(self):
        items = aiter(self._target)
        while (item := self._loop.run_until_complete(anext(items, None))) is not None:
            yield item


@pytest.fixture(params=["blocking", "asynchronous"])
def either(request, handoff):
    if request.param == "blocking":
        yield handoff
        return
    loop = asyncio.new_event_loop()
    client = Waited(AsyncHandoff(), loop)
    yield client
    client.aclose()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
