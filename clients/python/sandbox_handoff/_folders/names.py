"""Names are bytes. As text, a byte that is not UTF-8 is U+FFFD and two hex digits, and so is each byte of a U+FFFD."""

import os
import re
import unicodedata

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3800
# Each level takes a few of Python's thousand stack frames.
MAX_DEPTH = 200

_ESCAPED = re.compile("[\ufffd\udc80-\udcff]")
_ESCAPE = re.compile("\ufffd([0-9a-f]{2})".encode())


def from_bytes(raw: bytes) -> str:
    def escape(match: re.Match[str]) -> str:
        return "".join(f"\ufffd{byte:02x}" for byte in match[0].encode("utf-8", "surrogateescape"))

    return _ESCAPED.sub(escape, raw.decode("utf-8", "surrogateescape"))


def to_bytes(text: str) -> bytes:
    return _ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text.encode())


def is_valid(name: str) -> bool:
    """A second spelling of the same bytes could name one file twice, or hide a slash."""
    raw = to_bytes(name)
    is_plain = raw not in (b"", b".", b"..") and b"/" not in raw and b"\0" not in raw
    return is_plain and len(raw) <= MAX_NAME_BYTES and from_bytes(raw) == name


def order(name: str) -> bytes:
    """The format sorts by UTF-16 code units, and Python by code points."""
    return name.encode("utf-16-be")


def folded(name: str) -> str:
    """What is left of a name where case and Unicode form are ignored."""
    return unicodedata.normalize("NFC", name).lower()


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder + name


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def ancestry(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)] + [path]


def on_disk(root: bytes, path: str) -> bytes:
    return os.path.join(root, to_bytes(path)) if path else root


def lstat(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
