"""What a push does not refuse, and its user should know."""

import os
import posixpath
import re
from collections.abc import Iterator

from .._results import PushWarning
from . import names
from .scope import pointer_of, read_start, resolve_from

MAX_CONFIG_BYTES = 16 * 1024 * 1024
CONFIG_ANYWHERE = {".gitmodules", ".lfsconfig", ".gitconfig", ".git-credentials"}
CONFIG_IN_GIT_FOLDER = CONFIG_ANYWHERE | {"config", "config.worktree", "credentials"}

SECRET_NAME = re.compile(
    r"\.env(\..+)?|.+\.env|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)"
    r"|credentials(\.json)?|secrets?\.(json|ya?ml|toml)|service[-_]?account.*\.json|kubeconfig"
    r"|.+\.(pem|key|p12|pfx|jks|keystore|tfstate)",
    re.IGNORECASE,
)
TEMPLATE = re.compile(r"[._-](example|sample|template|dist)\b", re.IGNORECASE)
# Installed packages are full of test keys and certificate bundles, and warning of those would bury a real one.
INSTALLED = re.compile(r"(^|/)(node_modules|site-packages|vendor|\.git)/")

USER_INFO = re.compile(r'([a-z][a-z\d+]{1,15})://([^\s/"]+)@', re.IGNORECASE)
# Hosts also take a token in the place of a user's name. Tokens are long, and unlike names have digits.
TOKEN = re.compile(r"gh[pousr]_|github_pat_|glpat-|hf_|(?=.*\d)[\w=+%-]{20,}$")
# A value that starts with "$" is one that a helper takes from its environment.
SECRET_SETTING = re.compile(
    r"""extraheader[ \t]*=[ \t"]*[\w-]{0,40}(?:authorization|token|key|secret|cookie)[\w-]{0,40}:"""
    r"""|\b(?:password|smtppass|token)[ \t]*=[ \t"'\\]*[^\s"'\\$]""",
    re.IGNORECASE,
)


def looks_secret(path: str) -> bool:
    name = names.name_of(path)
    return bool(SECRET_NAME.fullmatch(name)) and not TEMPLATE.search(name) and not INSTALLED.search(path)


def repository_warnings(root: bytes, folders: dict[str, list[str]], damaged: list[str]) -> Iterator[PushWarning]:
    def text_of(path: str) -> str:
        return (read_start(root, path, MAX_CONFIG_BYTES) or b"").decode(errors="replace")

    for folder, held in folders.items():
        if ".git" in held and (why := _git_folder_elsewhere(root, folder)):
            path = names.join(folder, ".git")
            yield PushWarning(code="repository_elsewhere", path=path, message=f"{path!r} {why}")
        is_git_folder = "HEAD" in held and ("objects" in held or "commondir" in held)
        objects = names.join(folder, "objects")
        if is_git_folder and (why := _objects_elsewhere(objects, text_of(path := f"{objects}/info/alternates"))):
            yield PushWarning(code="repository_elsewhere", path=path, message=f"{path!r} {why}")
        configs = CONFIG_IN_GIT_FOLDER if is_git_folder or names.name_of(folder) == ".git" else CONFIG_ANYWHERE
        for path in (names.join(folder, name) for name in held if name in configs):
            if _holds_credential(text_of(path)):
                message = (
                    f"{path!r} holds a password or token, which a push stores for every reader of the workspace. "
                    "Move it to a credential helper outside this folder, and revoke it if it has been pushed"
                )
                yield PushWarning(code="git_credentials", path=path, message=message)
    for path in (names.join(work_tree, ".git") for work_tree in damaged):
        message = (
            f"the index of {path!r} cannot be read, so ignore rules also left out files that git tracks. "
            "Repair it until `git status` works, and push again"
        )
        yield PushWarning(code="git_index_damaged", path=path, message=message)


def _leaves_root(path: str) -> bool:
    return path.startswith("/") or names.is_within(path, "..")


def _git_folder_elsewhere(root: bytes, work_tree: str) -> str | None:
    disk = names.on_disk(root, names.join(work_tree, ".git"))
    is_link = os.path.islink(disk)
    target = resolve_from(work_tree, names.from_bytes(os.readlink(disk))) if is_link else pointer_of(root, work_tree)
    if not target or not _leaves_root(target):
        return None
    is_worktree = names.name_of(posixpath.dirname(target)) == "worktrees"
    if names.is_within(resolve_from(names.from_bytes(root), target), names.from_bytes(root)):
        repair = "In each new sandbox, run `git worktree repair` with this worktree's path, from the main worktree"
        fix = repair if is_worktree else "Make it a relative path"
        return f"names its repository by a path that only this machine has, so git will fail there. {fix}"
    if is_worktree:
        what, whole = "belongs to a linked worktree", "the main worktree"
    elif "/modules/" in target:
        what, whole = "belongs to a submodule", "the superproject"
    else:
        what, whole = "only points to its repository", "a folder that holds both"
    return (
        f"{what}; the repository is at {target!r}, which is not pushed, so git will fail in a sandbox. "
        f"Push {whole}, or commit and push a `git clone` of this folder"
    )


def _objects_elsewhere(objects: str, alternates: str) -> str | None:
    lines = [line.strip('"') for line in alternates.splitlines() if line and not line.startswith("#")]
    lender = next(filter(_leaves_root, (resolve_from(objects, line) for line in lines)), None)
    return lender and (
        f"borrows objects from {lender!r}, which a sandbox will not have, so git will miss history there. "
        "Run `git repack -a -d` to copy them in, delete this file only once that has succeeded, and push again"
    )


def _holds_credential(text: str) -> bool:
    for scheme, user_info in USER_INFO.findall(text):
        user, _, password = user_info.partition(":")
        if not password.startswith("$") if password else "http" in scheme.lower() and TOKEN.match(user):
            return True
    return bool(SECRET_SETTING.search(text))
