"""Reads OpenAPI on standard input, and writes the models, the request types, the routes and the blocking client.

With --check it writes nothing, and fails if a file would change.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from endpoints import endpoints_source
from schemas import Models, Requests, Schema

PACKAGE = Path(__file__).resolve().parent.parent / "sandbox_handoff"
NOTICE = "# Generated from {} by `npm run generate:python`. Do not edit.\n"

MODELS_HEADER = '''"""What the service answers."""

from typing import Any, Literal

from pydantic import SkipValidation

from ._model import Model
'''

PARAMS_HEADER = '''"""What the service is sent. Each is a plain dict, with its keys in snake case."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import Required, TypedDict
'''

TO_BLOCKING = {
    r"\basync (?=def|for|with)": "",
    r"\bawait ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\b__a(enter|exit|iter)__": r"__\1__",
    r"\ba(close|closing|read|iter_bytes)\b": r"\1",
}
# The one file that differs between the two clients by more than those words.
WRITTEN_TWICE = "runtime.py"


def blocking(source: str) -> str:
    for pattern, replacement in TO_BLOCKING.items():
        source = re.sub(pattern, replacement, source)
    return source


def tidied(path: Path, source: str) -> str:
    for command in (["check", "--fix-only", "--select", "F401,I,UP028,UP034", "--unsafe-fixes"], ["format"]):
        words = [sys.executable, "-m", "ruff", *command, "--quiet", "--no-cache", "--stdin-filename", str(path)]
        source = subprocess.run(words, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return source


def generate(api: Schema) -> dict[Path, str]:
    models, requests = Models(api["components"]["schemas"]), Requests(api["components"]["schemas"])
    endpoints = endpoints_source(api["paths"], models, requests)
    maps = f"# The keys inside these fields are the caller's own.\n_MAPS = {sorted(requests.maps)!r}"
    files = {
        "models.py": "\n\n".join([MODELS_HEADER, *models.sources.values()]),
        "params.py": "\n\n".join([PARAMS_HEADER, maps, *requests.sources.values()]),
        "_async/endpoints.py": endpoints,
        "_sync/endpoints.py": blocking(endpoints),
    }
    files = {name: NOTICE.format("OpenAPI") + source for name, source in files.items()}
    for path in sorted((PACKAGE / "_async").glob("[a-z]*.py")):
        if path.name not in (WRITTEN_TWICE, "endpoints.py"):
            files[f"_sync/{path.name}"] = NOTICE.format(f"_async/{path.name}") + blocking(path.read_text("utf-8"))
    return {PACKAGE / name: tidied(PACKAGE / name, source) for name, source in files.items()}


def main() -> None:
    files = generate(json.load(sys.stdin.buffer))
    stale = [path for path, source in files.items() if not path.exists() or path.read_text("utf-8") != source]
    if stale and "--check" in sys.argv:
        names = ", ".join(str(path.relative_to(PACKAGE)) for path in stale)
        raise SystemExit(f"out of date: {names}. Run `npm run generate:python`.")
    for path in stale:
        path.write_text(files[path], "utf-8")


if __name__ == "__main__":
    main()
