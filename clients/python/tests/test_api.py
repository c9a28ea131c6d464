import asyncio
import inspect
import pickle
import re
from collections.abc import Iterable

import httpx
import pytest

from sandbox_handoff import AsyncHandoff, Handoff, HandoffError, LogBytes, has_ended, models, needs_person


def methods_of(client):
    groups = [client, *(group for name, group in vars(client).items() if not name.startswith("_"))]
    return [
        method for group in groups for name, method in inspect.getmembers(group, inspect.ismethod) if name[0] != "_"
    ]


def test_every_operation_of_openapi_is_sent_by_some_method(handoff, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = set()

    def refuse(request):
        sent.add(f"{request.method} {request.url.path}")
        return httpx.Response(400, json={"code": "refused", "detail": ""})

    client = Handoff(http_client=httpx.Client(transport=httpx.MockTransport(refuse)))
    (tmp_path / "x").mkdir()
    for source in ("x", {"operation": "x"}):
        for method in methods_of(client):
            if method == client.close:
                continue
            names = [n for n, p in inspect.signature(method).parameters.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
            with pytest.raises(HandoffError, match="refused"):
                result = method(*({"source": source, "request": {}}.get(name, "x") for name in names))
                assert isinstance(result, Iterable)
                list(result)
    routes = {
        route["operationId"]: f"{verb.upper()} " + re.sub(r"\{\w+\}", "[^/]+", path)
        for path, verbs in handoff.service.openapi().to_dict()["paths"].items()
        for verb, route in verbs.items()
    }
    assert len(routes) > 70
    assert [name for name, route in routes.items() if not any(re.fullmatch(route, each) for each in sent)] == []
    assert len(methods_of(AsyncHandoff())) == len(methods_of(client))


def test_answers_are_models_and_requests_are_in_snake_case(either, w):
    settings = either.workspaces.set(w, retention={"keep_versions": 9}, exclude=["*.log"]).settings
    assert settings.retention.keep_versions == 9
    assert either.workspaces.set(w, retention=None).settings.to_dict() == {**settings.to_dict(), "retention": None}
    line = "echo $my_name | tee a_b"
    result = either.exec(
        w, line, env={"my_name": "é"}, timeout_seconds=90, outputs=[{"path": "a_b", "allow_empty": True}]
    )
    assert (result.stdout, result.exit_code, has_ended(result.operation)) == ("é\n", 0, True)
    either.tags.set(w, "stable")
    imported = either.run(f"{w}-2", {"kind": "import", "from_": {"workspace": w, "version": "stable"}})
    assert imported.source.tag == "stable"
    assert [match.path for match in either.files.search({"operation": imported.id}, "É", ignore_case=True)] == ["a_b"]
    assert b"".join(either.files.open_link(either.files.link(workspace=w, path="a_b").url)) == "é\n".encode()
    assert [version.version for version in either.workspaces.versions(w, path="a_b", limit=1)] == [1]
    [key] = either.attestations.keys()
    assert either.attestations.get(imported.id).signatures[0].keyid == key.id
    assert "version.created" in [event.type for event in either.events.page(workspace=w).items]
    assert either.workspaces.discard_carried(w).copy_ is None
    assert "handoff_" in either.service.metrics()


def test_a_choice_keeps_its_path_as_it_is(handoff, w, tmp_path):
    (tmp_path / "my_file").write_text("1")
    handoff.push(tmp_path, w)
    handoff.run(w, {"kind": "write", "path": "my_file", "content": "theirs", "overwrite": True})
    (tmp_path / "my_file").write_text("mine")
    held = handoff.push(tmp_path, w).operation
    assert needs_person(held)
    assert handoff.holds.conflicts(held.id).items[0].head.text == "theirs"
    handoff.holds.merge(held.id, hold=held.hold.digest, choices={"my_file": {"content": "both"}})
    handoff.operations.wait(held.id, until="ended")
    assert handoff.files.read(w, "my_file") == b"both"


def test_a_log_arrives_while_the_command_runs(either, w, tmp_path):
    gate = tmp_path / "gate"
    line = f"printf '\\377'; until [ -e {gate} ]; do sleep 0.05; done"
    result = either.exec(w, line, on_log=lambda _: gate.touch(), timeout_seconds=100)
    assert (result.operation.state, result.stdout) == ("completed", "\ufffd")
    assert list(either.operations.log_bytes(result.operation.id)) == [LogBytes("stdout", b"\xff")]


def test_a_process_takes_input_and_keeps_a_log(either, w):
    process = either.processes.start(w, "cat", "cat").process
    assert either.processes.find(w, "cat").id == process.id
    either.processes.input(w, "cat", "é\n", wait_ms=0)
    either.processes.input(w, "cat", b"\xff", close=True, wait_ms=0)
    assert b"".join(chunk.data for chunk in either.processes.log_bytes(process.id, follow=True)) == b"\xc3\xa9\n\xff"
    assert "".join(chunk.text for chunk in either.processes.logs(process.id)) == "é\n\ufffd"
    assert either.processes.stop(process.id).state == "exited"
    with pytest.raises(HandoffError, match="^process_not_found"):
        either.processes.find(w, "dog")


def test_what_a_later_service_adds_is_kept():
    answer = {"tenant": "t", "name": "n", "role": "auditor", "newField": 1}
    identity = models.Identity.model_validate(answer)
    assert (identity.role, identity.model_extra, identity.to_dict()) == ("auditor", {"newField": 1}, answer)


@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("invalid_config", lambda _: Handoff("localhost:8080")),
        ("invalid_config", lambda _: Handoff(api_key="a\nb")),
        ("invalid_request", lambda handoff: handoff.exec("w", "true", idempotency_key="é")),
        ("invalid_request", lambda handoff: handoff.exec("w", "true", timeout=1)),
        ("invalid_request", lambda handoff: handoff.files.read({"version": 1}, "a")),
        ("workspace_not_found", lambda handoff: handoff.files.read("nope", "a")),
    ],
)
def test_bad_input_raises_one_type_with_a_code(handoff, code, call):
    with pytest.raises(HandoffError) as raised:
        call(handoff)
    assert pickle.loads(pickle.dumps(raised.value)).code == code


def test_a_stranger_and_a_dead_connection_are_named():
    def dead(request):
        raise httpx.ConnectError("refused")

    for code, answer in [
        ("unexpected_answer", lambda _: httpx.Response(200, text="<html>")),
        ("service_unreachable", dead),
    ]:
        with pytest.raises(HandoffError, match=f"^{code}"):
            Handoff(resend_seconds=0, http_client=httpx.Client(transport=httpx.MockTransport(answer))).whoami()


def test_cancelling_a_wait_leaves_the_operation_running(handoff, w, tmp_path):
    async def main():
        async with AsyncHandoff() as client:
            line = f"echo begun; until [ -e {tmp_path}/gate ]; do sleep 0.05; done"
            task = asyncio.create_task(client.exec(w, line, on_log=lambda _: task.cancel()))
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    (tmp_path / "gate").touch()
    assert [handoff.operations.wait(each.id).state for each in handoff.operations.list(workspace=w)] == ["completed"]
