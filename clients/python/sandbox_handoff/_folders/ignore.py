"""Gitignore patterns. A walk must know whether one matches a path itself, and libraries also match what lies below."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import names

# A pattern with `.git` or `.git*` as one of its names, or one that goes on below a name such as `mirror.git`.
ABOUT_GIT = re.compile(r"(?:^|/)\.git\**(?:/|\s*$)|\.git/\S")
TOKEN = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:[a-z]+:\]|\\.|[^\]])*)\]|(.)", re.DOTALL)
MEMBER = re.compile(r"\[:([a-z]+):\]|\\(.)")
CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "cntrl": "\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": '"-~!',
    "lower": "a-z",
    "print": " -~",
    "punct": ":-@!-/[-`{-~",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
NOTHING = "(?!)"


def _split(glob: str) -> list[str]:
    """At each slash that is not between brackets."""
    slashes = [-1, *(token.start() for token in TOKEN.finditer(glob) if token[0] == "/"), len(glob)]
    return [glob[start + 1 : end] for start, end in zip(slashes, slashes[1:], strict=False)]


def _regex_of(glob: str) -> str:
    """Respells one name's glob for fnmatch, whose regular expressions do not backtrack without bound."""
    parts = []
    for escaped, negation, members, plain in TOKEN.findall(glob):
        if plain in ("[", "\\") or not (escaped or members or plain):
            return NOTHING
        if members:
            members = MEMBER.sub(lambda match: match[2] or CLASSES.get(match[1], ""), members)
            parts.append(f"[{'!' if negation else ''}{members}]")
        else:
            parts.append(f"[{escaped}]" if escaped in ("*", "?", "[") else escaped or plain)
    return fnmatch.translate("".join(parts))


@dataclass(frozen=True)
class Rule:
    negated: bool
    folders_only: bool
    # One for each name. None stands for any number of names.
    parts: list[re.Pattern[str] | None]

    def matches(self, path: list[str], is_folder: bool) -> bool:
        last = self.parts[-1]
        if (self.folders_only and not is_folder) or (last and not last.match(path[-1])):
            return False
        reached = {0}
        for part in self.parts:
            if part is None:
                reached = set(range(min(reached), len(path) + 1))
            elif not (reached := {at + 1 for at in reached if at < len(path) and part.match(path[at])}):
                return False
        return len(path) in reached


def _rule_of(line: str) -> Rule | None:
    text = line.rstrip(" ")
    if text != line and (len(text) - len(text.rstrip("\\"))) % 2:
        text += " "
    glob = text.removeprefix("!").removesuffix("/")
    if not glob or text.startswith("#"):
        return None
    globs = _split(glob.removeprefix("/")) if "/" in glob else ["**", glob.replace("**", "*")]
    if globs[-1] == "**":
        globs.append("*")
    parts = [None if each == "**" else re.compile(_regex_of(each)) for each in globs]
    return Rule(text.startswith("!"), text.endswith("/"), parts)


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._rules = [rule for rule in map(_rule_of, lines) if rule][::-1]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches this very path excludes it. None if none matches."""
        split = path.split("/")
        return next((not rule.negated for rule in self._rules if rule.matches(split, is_folder)), None)

    def excludes(self, path: str, is_folder: bool) -> bool:
        """What lies in an excluded folder is excluded too."""
        return bool(self._rules and path) and any(
            self.verdict(above, is_folder or above != path) for above in names.ancestry(path)
        )


def in_repository(patterns: Sequence[str]) -> Patterns:
    """For a git folder and all in it, where `logs/` or `build/` would match reflogs and branches."""
    return Patterns(pattern for pattern in patterns if pattern.startswith("!") or ABOUT_GIT.search(pattern))


def unversioned(exclude: Sequence[str], carry: Sequence[str]) -> list[str]:
    """The patterns of all that a workspace keeps out of its versions."""
    return [*exclude, *(pattern for pattern in carry if not pattern.startswith(("!", "~/")))]
