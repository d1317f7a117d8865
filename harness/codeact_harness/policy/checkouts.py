"""What must not come back to a Git checkout: all that the host's git would run or obey."""

import contextlib
import os
import re
import subprocess
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codeact_harness.policy.paths import is_within

# They say what an installed hook runs.
_HOOK_SETTINGS = (
    ".pre-commit-config.yaml",
    *(
        f"{dot}lefthook{local}{ending}"
        for dot in ("", ".")
        for local in ("", "-local")
        for ending in ("", ".yml", ".yaml", ".toml", ".json")
    ),
)
_NAMES_NO_PROGRAM = ("submodule.", "remote.", "branch.", "core.worktree", "user.")
_SECTION = re.compile(rb"\s*\[")
_NEEDED_SECTION = re.compile(rb"\s*\[(core|extensions)\]", re.IGNORECASE)
_SUBMODULE = re.compile(rb'\s*\[submodule( "[^"]*")?\]')
_ACTIVE = re.compile(rb"\s*active\s*=")
_NAMES_A_PROGRAM = re.compile(rb"\s*(hookspath|sshcommand|askpass|fsmonitor)", re.IGNORECASE)


@dataclass(frozen=True)
class Checkout:
    """Of a write path that holds a checkout, or lies in one. Its paths are relative to that."""

    repositories: tuple[str, ...]
    """Git's own folders. The guest has a copy, which stays there."""
    guarded: tuple[str, ...]
    """The hooks and the settings that are kept among the working files."""

    def refusal(self, path: str, *, is_folder: bool) -> str | None:
        folded = _fold(path)
        names = folded.split("/")
        # Git takes any folder with a HEAD for a repository, and obeys its config.
        if (names[-1] == "head" and not is_folder) or {".git", "git~1"} & {*names}:
            return "the host's git would take it for a repository"
        if any(is_within(folded, _fold(one)) for one in (*self.repositories, *self.guarded)):
            return "the host's git runs or obeys it"
        return None


def find(folder: str, landmarks: Sequence[str]) -> Checkout | None:
    """`landmarks` are the paths below `folder` that are called .git or HEAD."""
    dotted = [path for path in landmarks if os.path.basename(path) == ".git"]
    if not (dotted or _is_in_checkout(folder)):
        return None
    heads = {os.path.dirname(path) for path in landmarks if path not in dotted} - {folder}
    # With these, a folder that has a HEAD is a repository. One that lacks any must not get them.
    parts = [f"{head}/{name}" for head in heads for name in ("objects", "refs", "commondir")]
    lacking = {path for path in parts if not os.path.lexists(path)}
    bare = {head for head in heads if lacking.isdisjoint([f"{head}/objects", f"{head}/refs"])}
    bare |= {head for head in heads if f"{head}/commondir" not in lacking}
    tops = {*dotted, *bare}
    repositories = [path for path in tops if not any(path.startswith(f"{t}/") for t in tops)]
    trees = {folder, *map(os.path.dirname, dotted)}
    used = {
        resolve(path)
        for tree in trees
        for path in _used_by_git(tree)
        for resolve in (os.path.normpath, os.path.realpath)
    }
    guarded = [path for path in used | lacking if path.startswith(f"{folder}/")]
    guarded = [path for path in guarded if not any(is_within(path, top) for top in repositories)]
    return Checkout(_relative(repositories, folder), _relative(guarded, folder))


def _relative(paths: list[str], folder: str) -> tuple[str, ...]:
    return tuple(sorted(path[len(folder) + 1 :] for path in paths))


def without_secrets(config: bytes) -> bytes:
    """A repository's config, less its remotes and all else that may hold a token."""
    kept, is_needed, is_submodule = [], False, False
    for line in config.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True):
        if _SECTION.match(line):
            is_needed = bool(_NEEDED_SECTION.match(line))
            kept += [found[0] + b"\n"] if (found := _SUBMODULE.match(line)) else []
            is_submodule = bool(found)
        if (is_needed and not _NAMES_A_PROGRAM.match(line)) or (
            is_submodule and _ACTIVE.match(line)
        ):
            kept.append(line)
    return b"".join(kept)


def _fold(path: str) -> str:
    """As the most forgiving file system reads it."""
    if path.isascii() and not re.search(r"[. ](/|$)", path):
        return path.lower()
    visible = "".join(sign for sign in path if unicodedata.category(sign) != "Cf")
    names = unicodedata.normalize("NFD", visible).casefold().split("/")
    return "/".join(name.rstrip(". ") for name in names)


def _is_in_checkout(folder: str) -> bool:
    while folder != "/":
        if os.path.lexists(os.path.join(folder := os.path.dirname(folder), ".git")):
            return True
    return False


def _used_by_git(folder: str) -> Iterator[str]:
    places = _git(folder, "rev-parse", "--show-toplevel", "--git-path", "hooks").splitlines()
    if len(places) != 2:
        return
    top, hooks = places[0], os.path.normpath(os.path.join(folder, places[1]))
    yield hooks.removesuffix("/_")  # husky's hooks run those of the folder above
    with contextlib.suppress(OSError):
        if installed := [name for name in os.listdir(hooks) if not name.endswith(".sample")]:
            yield from (os.path.join(hooks, name) for name in installed)  # they may be links
            yield from (os.path.join(top, name) for name in _HOOK_SETTINGS)
    fields = _git(top, "config", "--list", "--show-origin", "-z").split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        yield (file := os.path.join(top, origin.removeprefix("file:")))
        if key.startswith("include"):
            yield os.path.join(os.path.dirname(file), os.path.expanduser(value))
        elif not key.startswith(_NAMES_NO_PROGRAM):
            yield from _scripts(value, top)


def _scripts(command: str, top: str) -> Iterator[str]:
    """Whatever in a shell line looks like a file's path, whether or not that exists yet."""
    quoted = (text.rpartition(")")[2] for _, text in re.findall(r"""(["'])(.*?)\1""", command))
    for word in {*re.split(r"""[\s"'`;|&<>(){}!=]+""", command), *quoted} - {""}:
        for path in {os.path.join(top, word), f"{top}/{word}"}:
            if os.path.isfile(path) or (re.search("[./]", word) and not os.path.isdir(path)):
                yield path


def _git(folder: str, *arguments: str) -> str:
    """These commands run no hook, whoever owns the checkout. With no git, nothing would run."""
    env = {name: os.environ[name] for name in os.environ.keys() - {"GIT_DIR", "GIT_WORK_TREE"}}
    with contextlib.suppress(FileNotFoundError):
        done = subprocess.run(
            ["git", "-c", "safe.directory=*", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
        )
        return os.fsdecode(done.stdout) if done.returncode == 0 else ""
    return ""
