"""Finds what the host's git runs or obeys among a checkout's working files."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from codeact_harness.policy import git

GITS_NAMES = (".git", "git~1", ".gitmodules", ".lfsconfig")
# In lower case. They are matched against a file's or a folder's name.
_MANAGERS = re.compile(
    r"""
      \.pre-commit-(config|hooks)\.ya?ml | \.?prek\.toml | \.?lefthook(-local)?(\.\w+)?
    | \.lefthookrc | \.husky | \.huskyrc(\.\w+)? | husky\.config\.\w+
    | \.lintstagedrc(\.\w+)? | lint-staged\.config\.\w+ | \.?simple-git-hooks\.\w+
    | \.git[_-]?hooks | \.(local-)?overcommit\.yml | hk(\.local)?\.pkl | \.cargo-husky
    | captainhook\.json | grumphp(\.dist)?\.ya?ml(\.dist)? | \.?rusty-hook\.toml
    """,
    re.VERBOSE,
)
# The managers that read their settings from package.json do so under these keys.
PACKAGE_KEYS = ("husky", "lint-staged", "simple-git-hooks", "pre-commit", "gitHooks")

_NAMES_NO_PROGRAM = ("submodule.", "remote.", "branch.", "core.worktree", "user.")
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl")
_SETTINGS_ENDINGS = (".yml", ".yaml")
_MAX_SCRIPT = 1 << 16
_HOOK_NAME = re.compile(
    r"(pre|post|prepare)-[\w-]+|(applypatch|commit)-msg|reference-transaction|update"
)
_COMMENT = re.compile(r"(?m)(^|\s)#(?!!).*")
# In a manager's settings these choose files, and run none. A value may go on, further indented.
_SELECTION = re.compile(r"(?m)^( *)(- +)?(exclude|files|glob):.*(\n\1 +(?!\w+:|-).*)*")
_IMPORT = re.compile(r"(?m)^\s*(?:from +(\w+)|import +([\w, .]+))")

# pre-commit's hook runs `python -m`, which looks for each module at the checkout's top first.
_RUNS_PRE_COMMIT = re.compile(r"-m\s*pre_commit")
PRE_COMMITS_MODULES = sys.stdlib_module_names | {
    *("pre_commit", "cfgv", "identify", "nodeenv", "virtualenv", "yaml", "ukkonen"),
    *("org", "nt", "_winapi", "winreg"),
}


@dataclass
class Hooks:
    """Of one checkout. Its paths are absolute, and need not exist."""

    paths: set[str] = field(default_factory=set)
    """The hooks' folder, the files that git's settings come from, and the scripts in those."""
    named_files: set[str] = field(default_factory=set)
    """The scripts and settings that an installed hook or its manager names."""
    are_at_top: bool = False
    """Then only their names tell them from the other files."""
    run_pre_commit: bool = False


def is_managers_name(name: str) -> bool:
    return bool(_MANAGERS.fullmatch(name))


def is_hooks_name(name: str) -> bool:
    return bool(_HOOK_NAME.fullmatch(name))


def find(top: str) -> Hooks:
    """`top` is a checkout's. This raises GitError if git will not look at it."""
    folder = git.run(top, "rev-parse", "--git-path", "hooks").removesuffix("\n")
    folder = os.path.normpath(os.path.join(top, folder))
    installed = [path for path in _files_in(folder) if not path.endswith(".sample")]
    # husky's hooks run those of the folder above. Any hook may be a link.
    paths = {folder.removesuffix("/_"), *_used_by_settings(top)}
    if folder == top:  # as with an empty core.hooksPath
        installed = [path for path in installed if is_hooks_name(os.path.basename(path))]
    paths.update(installed)
    hooks = Hooks(paths | set(map(os.path.realpath, paths)), are_at_top=folder == top)
    if installed:
        hooks.run_pre_commit = any(_RUNS_PRE_COMMIT.search(_text(path)) for path in installed)
        hooks.named_files = _named_by([*installed, *_managers_files(top)], top)
    return hooks


def _used_by_settings(top: str) -> Iterator[str]:
    fields = git.fields(top, "config", "--list", "--show-origin", "-z")
    for origin, setting in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = setting.partition("\n")
        file = os.path.normpath(os.path.join(top, origin.removeprefix("file:")))
        yield file
        if key.startswith("include"):
            yield os.path.normpath(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
        elif not key.startswith(_NAMES_NO_PROGRAM):
            for word, path in _paths_in(value, top):
                # A script that is missing today would run once a guest had made it.
                may_be_missing = re.search("[./]", word) and not os.path.isdir(path)
                if may_be_missing or os.path.isfile(path):
                    yield path


def _managers_files(top: str) -> Iterator[str]:
    for folder in (top, f"{top}/.config"):
        for path in _files_in(folder):
            if is_managers_name(os.path.basename(path).lower()):
                yield from _files_in(path) or [path]


def _named_by(files: list[str], top: str) -> set[str]:
    """The scripts that these files name, those that the scripts name or import, and so on."""
    found: set[str] = set()
    while files:
        for path in _used_by(files.pop(), top):
            if path.startswith(f"{top}/") and path not in found:
                found |= {path, os.path.realpath(path)}
                files.append(path)
    return found


def _used_by(file: str, top: str) -> Iterator[str]:
    """A script that is missing today would run once a guest had made it."""
    text = _COMMENT.sub("", _text(file))
    folder = os.path.dirname(file)
    if file.endswith(".py"):  # Python looks beside a script first
        for names in _IMPORT.findall(text):
            for name in "".join(names).replace(",", " ").split():
                module = os.path.join(folder, name.partition(".")[0])
                yield from (f"{module}.py", f"{module}/__init__.py")
        return
    text = _SELECTION.sub("", text)
    for base in (top, folder):
        for _, path in _paths_in(text, base):
            is_program = os.path.isfile(path) and os.access(path, os.X_OK)
            is_included = "extends" in text and path.endswith(_SETTINGS_ENDINGS)
            if is_program or is_included or path.endswith(_SCRIPT_ENDINGS):
                yield path


def _paths_in(text: str, base: str) -> Iterator[tuple[str, str]]:
    """Each word of a shell line, with a path that it may stand for."""
    quoted = (inner.rpartition(")")[2] for _, inner in re.findall(r"""(["'])(.*?)\1""", text))
    words = {*re.split(r"""[\s"'`;|&<>(){}\[\],!=]+""", text), *quoted}
    for word in words:
        if word and "\0" not in word:
            for path in {os.path.join(base, word), f"{base}/{word}"}:
                yield word, os.path.normpath(path)


def _files_in(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        return []
    return [os.path.join(folder, name) for name in os.listdir(folder)]


def _text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return os.fsdecode(file.read(_MAX_SCRIPT))
