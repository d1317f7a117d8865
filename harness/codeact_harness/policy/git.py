"""Questions to the host's git. None of them runs a hook or changes a repository."""

import hashlib
import io
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

# The caller may itself be a hook, whose variables point to another repository.
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class GitError(Exception):
    """It holds what git said."""


class GitMissing(GitError):
    """The host has no git."""


def run(
    folder: str, *arguments: str, lines: Iterable[str] = (), env: Mapping[str, str] | None = None
) -> str:
    """Each of `lines` goes to its stdin, ended by a NUL. The exit status 1 only means no."""
    variables = {name: value for name, value in os.environ.items() if name not in _PLACES}
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "-C", folder, *arguments],
            input=b"".join(os.fsencode(line) + b"\0" for line in lines),
            capture_output=True,
            env={**variables, "GIT_NO_LAZY_FETCH": "1", **(env or {})},
        )
    except FileNotFoundError:
        raise GitMissing("git is not installed") from None
    if done.returncode not in (0, 1):
        raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return os.fsdecode(done.stdout)


def fields(folder: str, *arguments: str, lines: Iterable[str] = ()) -> list[str]:
    """The answer of a command that was given -z."""
    return run(folder, *arguments, lines=lines).split("\0")[:-1]


def is_checkout(folder: str) -> bool:
    """Whether it has a .git that leads to a repository. Some tools leave empty ones as markers."""
    place = os.path.join(folder, ".git")
    if os.path.isfile(place):
        with open(place, "rb") as file:
            target = os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()
        place = os.path.join(folder, target)
        if not target:
            return False
    return os.path.lexists(os.path.join(place, "HEAD"))


def checkout_around(folder: str) -> str | None:
    """The top of the nearest checkout, which may be `folder` itself."""
    for top in map(str, (folder, *Path(folder).parents)):
        if is_checkout(top):
            return top
    return None


def working_folder(repository: str) -> str:
    """The checkout that belongs to a repository's own folder."""
    if repository.endswith("/.git"):
        return os.path.dirname(repository)
    return run(repository, "rev-parse", "--show-toplevel").removesuffix("\n")  # a submodule's


def _blob_id(file: io.BufferedReader | io.BufferedRandom, algorithm: str) -> str:
    header = b"blob %d\0" % file.seek(0, os.SEEK_END)
    file.seek(0)
    return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()


class Commits:
    """Tells whether a file is just as its checkout's last commit has it."""

    def __init__(self) -> None:
        self._blobs_by_checkout: dict[str | None, dict[str, str]] = {None: {}}

    def has_file(self, path: str) -> bool:
        committed = self._blobs_around(path).get(path)
        if not committed or not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return committed == _blob_id(file, "sha1" if len(committed) == 40 else "sha256")

    def has_folder(self, path: str) -> bool:
        return any(one.startswith(f"{path}/") for one in self._blobs_around(path))

    def _blobs_around(self, path: str) -> dict[str, str]:
        top = checkout_around(os.path.dirname(path))
        if top and top not in self._blobs_by_checkout:
            self._blobs_by_checkout[top] = _committed_blobs(top)
        return self._blobs_by_checkout[top]


def _committed_blobs(top: str) -> dict[str, str]:
    try:
        entries = fields(top, "ls-tree", "-rz", "HEAD")
    except GitError:  # it may have no commit yet
        return {}
    blobs = {}
    for entry in entries:
        details, _, path = entry.partition("\t")
        blobs[os.path.join(top, path)] = details.split()[2]
    return blobs


def filtered_files(top: str) -> list[str]:
    """Those that a filter such as Git LFS stores in another form. They are relative to `top`."""
    keys = fields(top, "config", "-z", "--name-only", "--get-regexp", r"^filter\.")
    names = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
    if not names:
        return []
    return fields(top, "ls-files", "-z", "--", *(f":(attr:filter={name})" for name in names))


def index_that_skips(top: str, index: bytes, paths: Iterable[str]) -> bytes:
    """A copy of `index` with which git neither compares those files nor writes them."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "index")
        copy.write_bytes(index)
        without_hooks = ("-c", f"core.hooksPath={os.devnull}")
        update = ("update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin")
        run(top, *without_hooks, *update, lines=paths, env={"GIT_INDEX_FILE": str(copy)})
        return copy.read_bytes()


def has_blob(top: str, file: io.BufferedReader | io.BufferedRandom) -> bool:
    """Whether the repository stores something with this very content."""
    algorithm = run(top, "rev-parse", "--show-object-format").strip()
    name = _blob_id(file, algorithm)
    return " blob " in run(top, "cat-file", "--batch-check", lines=[f"{name}\n"])


def ignored(top: str, paths: Iterable[str]) -> list[str]:
    """The paths are relative to `top`."""
    dotted = (f"./{path}" for path in paths)  # or a colon would have a meaning
    return [path[2:] for path in fields(top, "check-ignore", "-z", "--stdin", lines=dotted)]
