import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from .conftest import read, write

PROJECT = Path(__file__).parents[1]


def lend(requirements, site):
    """Links in these libraries and their own, as pip would fetch them, so that the test needs no index."""
    for requirement in map(Requirement, requirements or []):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        library = metadata.distribution(requirement.name)
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__", *os.listdir(site)}:
            (site / top).symlink_to(library.locate_file(top))
        lend(library.requires, site)


def test_the_wheel_does_the_readmes_job_in_an_empty_environment_without_node(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    python, [site] = tmp_path / "env/bin/python", tmp_path.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-index", "--no-deps", wheel], check=True, cwd=tmp_path)
    [installed] = metadata.distributions(path=[str(site)])
    lend(installed.requires, site)
    subprocess.run([*pip, "check"], check=True, cwd=tmp_path)
    assert (site / "sandbox_handoff/py.typed").exists()

    folder = write(tmp_path / "docs", {"a.md": "one two", "b.md": "three"})
    env = {name: value for name, value in os.environ.items() if name.startswith("HANDOFF_")} | {"PATH": ""}
    printed = subprocess.check_output([python, "-I", PROJECT / "examples/main_job.py", folder], env=env, text=True)
    assert printed.split() == ["3", "total"]
    assert read(folder)["words.txt"].split()[:2] == ["2", "a.md"]
