"""What the cases shared with the TypeScript client, in test/python, cannot show."""

import asyncio
import concurrent.futures
import errno
import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from sandbox_handoff import AsyncHandoff, HandoffError
from sandbox_handoff._folders import names, scan

from .conftest import CLI, read, write


def cli(*words):
    return json.loads(subprocess.run([*CLI, "--json", *words], check=True, stdout=subprocess.PIPE).stdout)


def test_the_cli_and_python_take_turns_on_one_folder(handoff, w, tmp_path):
    odd = {os.fsdecode(b"\xff"): "1", "\ufffd": "1", "\U0001f600": "1", "\uff41": "1"}
    write(tmp_path, {"a": "1", "deleted": "1", "deleted too": "1", **odd})
    digest = cli("push", tmp_path, "-w", w)["handoff"]["treeDigest"]
    assert handoff.push(tmp_path, w).operation.handoff.tree_digest == digest
    cli("pull", tmp_path, "-w", w)
    (tmp_path / "deleted").unlink()
    handoff.run(w, {"kind": "write", "path": "a", "content": "2", "overwrite": True})
    assert handoff.pull(tmp_path, w).kept == ["deleted"]
    (tmp_path / "deleted too").unlink()
    assert cli("pull", tmp_path, "-w", w)["kept"] == ["deleted", "deleted too"]
    assert handoff.push(write(tmp_path, {"a": "3"}), w).modified == ["a"]


def test_a_folder_made_anew_has_deleted_nothing(handoff, w, tmp_path):
    folder = write(tmp_path / "f", {"a": "1", "b": "1"})
    handoff.push(folder, w)
    shutil.rmtree(folder)
    handoff.pull(write(folder, {"a": "1"}), w)
    assert read(folder) == {"a": "1", "b": "1"}


@pytest.mark.parametrize(("step", "left"), [("_download", "11"), ("_place", "21")])
def test_a_killed_pull_is_finished_by_the_next_after_the_head_has_moved(handoff, w, tmp_path, step, left):
    theirs, mine = write(tmp_path / "theirs", {"d/a": "1", "d/b": "1"}), tmp_path / "mine"
    handoff.push(theirs, w)
    handoff.pull(mine, w)
    handoff.push(write(theirs, {"d/a": "2", "d/b": "2"}), w)
    killed = f"""
import os, sys, sandbox_handoff
from sandbox_handoff._folders.deliver import Delivery
step = Delivery.{step}
Delivery.{step} = lambda *args: (step(*args), os._exit(9))
sandbox_handoff.Handoff().pull(*sys.argv[1:])
"""
    assert subprocess.run([sys.executable, "-c", killed, mine, w]).returncode == 9
    assert read(mine)["d/a"] + read(mine)["d/b"] == left
    assert len(os.listdir(mine)) == 2
    assert handoff.preview_push(mine, w).added == []
    handoff.push(write(theirs, {"d/a": "3"}), w)
    handoff.pull(mine, w)
    assert (os.listdir(mine), read(mine)) == (["d"], read(theirs))


@pytest.mark.parametrize("lags", [False, True])
def test_a_cancelled_pull_has_stopped_by_the_time_it_says_so(handoff, w, tmp_path, monkeypatch, lags):
    submit = asyncio.run_coroutine_threadsafe

    def submit_and_lag(step, loop):
        # As on a busy machine, the loop gets as far as it can before the thread runs again.
        pending = submit(step, loop)
        concurrent.futures.wait([pending], timeout=0.2)
        return pending

    if lags:
        monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", submit_and_lag)
    handoff.push(write(tmp_path / "theirs", {"a": "1"}), w)

    async def main():
        async with AsyncHandoff() as client:
            task = asyncio.create_task(client.pull(tmp_path / "mine", w, on_progress=cancel_task))
            tasks.append(task)
            with pytest.raises(asyncio.CancelledError):
                await task
            return os.listdir(tmp_path / "mine")

    def cancel_task(_):
        tasks[0].cancel()

    tasks = []
    assert asyncio.run(main()) == []


def test_a_file_reaches_a_folder_on_another_file_system(handoff, w, tmp_path, monkeypatch):
    handoff.push(write(tmp_path / "theirs", {"mounted/a": "1"}), w)
    rename = os.replace

    def within_one_folder(source, destination):
        if os.path.dirname(source) != os.path.dirname(destination):
            raise OSError(errno.EXDEV, "another file system")
        rename(source, destination)

    monkeypatch.setattr(os, "replace", within_one_folder)
    handoff.pull(tmp_path / "mine", w)
    assert read(tmp_path / "mine") == {"mounted/a": "1"}


def test_a_cached_digest_hides_no_edit_and_spares_the_read(handoff, w, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "RECENT_NS", 0)
    handoff.push(write(tmp_path, {"a": "1", "b": "1"}), w)
    before = (tmp_path / "a").stat()
    os.utime(write(tmp_path, {"a": "2"}) / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    hashed, real = [], scan.Scan._hash
    monkeypatch.setattr(scan.Scan, "_hash", lambda self, found: hashed.append(found.path) or real(self, found))
    assert handoff.push(tmp_path, w).modified == hashed == ["a"]


def test_the_deepest_folder_makes_a_round_trip_and_a_deeper_one_is_refused(handoff, w, tmp_path):
    path = "d/" * (names.MAX_DEPTH - 1) + "a"
    handoff.push(write(tmp_path, {path: "1"}), w)
    handoff.pull(write(tmp_path, {path: "2"}), w, overwrite=True)
    assert (tmp_path / path).read_text() == "1"
    with pytest.raises(HandoffError, match="^limit_exceeded"):
        handoff.push(write(tmp_path, {f"d/{path}": "1"}), w)


def test_ignore_files_leave_out_what_they_do_in_git(handoff, w, tmp_path):
    dice = random.Random(1)
    globs = [
        "a",
        "b",
        "*",
        "**",
        "?",
        "*.c",
        "a*",
        "[ab]",
        "[!a]",
        "[^b]*",
        "[[:digit:]]",
        r"\*",
        r"a\ ",
        "a ",
        "[",
        "#",
    ]
    paths = [f"{d}{name}" for d in ("", "a/", "a/b/", "b/", "b/a/") for name in ("1", "x.c", "ab", "*", "a ", "[")]

    def line():
        glob = "/".join(dice.choices(globs, k=dice.choice([1, 1, 2, 3])))
        return dice.choice(["", "", "!", "/", "!/"]) + glob + dice.choice(["", "", "/"])

    for case in range(150):
        ignores = {
            f"{d}.gitignore": dice.choice(["\n", "\r\n"]).join(line() for _ in range(4)) + "\n" for d in ("", "a/")
        }
        write(tmp_path / str(case), {**dict.fromkeys(paths, ""), **ignores})
    env = {**os.environ, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    script = "git init -q --template= && git -c core.excludesFile= ls-files -z --others --exclude-standard"
    listed = subprocess.check_output(script, shell=True, cwd=tmp_path, env=env, text=True).split("\0")[:-1]
    added = handoff.preview_push(tmp_path, w, gitignore=True).added
    assert 1000 < len(listed) < 4500
    assert {path for path in added if (tmp_path / path).is_file() and not path.startswith(".git/")} == set(listed)
