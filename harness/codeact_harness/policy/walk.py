"""Which of a granted folder's files a guest is to have."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePath
from typing import NamedTuple

from codeact_harness.common.cache import cache_path
from codeact_harness.policy import git, git_folder
from codeact_harness.policy.credential_files import holds_credentials
from codeact_harness.policy.paths import is_within, named_within
from codeact_harness.policy.policy import Policy
from codeact_proto.patterns import compile_patterns

IsOwn = Callable[[str], bool]


class Item(NamedTuple):
    path: str
    """On the host."""
    found: os.stat_result
    git_folder: str | None
    """The nearest repository's folder that it is, or lies in."""


class Walk:
    """Goes through one grant, parents first and without following links.

    `guest` and `host` are the grant's two paths. What is passed over is noted on the way.
    `is_own` says whether the sandbox itself wrote a host file, which is then no secret from it.
    """

    def __init__(
        self, policy: Policy, guest: str, host: str, is_own: IsOwn = lambda path: False
    ) -> None:
        self._is_own = is_own
        self.excluded: list[str] = []
        self.left_out: list[str] = []
        """Credentials, and codeact's own cache."""
        self._policy = policy
        self._guest = guest
        self._host = host
        self._named = [
            f"{host}/{path}" for path in named_within(guest, policy.read_paths, policy.write_paths)
        ]
        self._named_stores = [one for one in (host, *self._named) if _is_in_store(one, host)]
        self._commits = git.Commits()
        self._cache = str(cache_path())

    def items(self, start: str | None = None, skipped: Collection[str] = ()) -> Iterator[Item]:
        """From the grant's top, or from a repository's folder in it."""
        waiting: list[tuple[str, str | None, bool]] = [(start or self._host, None, False)]
        while waiting:
            path, repository, among_credentials = waiting.pop()
            try:
                found = os.lstat(path)
                is_folder = stat.S_ISDIR(found.st_mode)
                if path in skipped or not self._is_wanted(path, repository, is_folder):
                    continue
                if path != self._host and not repository:
                    among_credentials |= holds_credentials(path, is_folder=is_folder)
                    if among_credentials and not self._lets_in(path, found):
                        continue
                names = os.listdir(path) if is_folder else []
            except FileNotFoundError:
                continue
            if is_folder and git_folder.is_git_folder(os.path.basename(path), names):
                repository = path
            yield Item(path, found, repository)
            waiting += ((f"{path}/{name}", repository, among_credentials) for name in names)

    def _is_wanted(self, path: str, repository: str | None, is_folder: bool) -> bool:
        relative = path[len(self._host) + 1 :]
        if is_excluded(self._policy, self._guest, relative, is_folder=is_folder):
            self.excluded.append(path)
            return False
        if path == self._cache:
            self.left_out.append(path)
            return False
        if repository:
            return git_folder.is_needed(path[len(repository) + 1 :], is_folder=is_folder)
        return True

    def _lets_in(self, path: str, found: os.stat_result) -> bool:
        """Judge what has the name of a credential, or lies in a folder that has."""
        if self._is_named(path):
            return True
        if stat.S_ISLNK(found.st_mode):  # it holds nothing itself
            self._leave_out_target(path)
            return True
        if stat.S_ISDIR(found.st_mode):
            has_named = any(is_within(one, path) for one in self._named)
            is_let_in = has_named or self._commits.has_folder(path)
        else:
            is_let_in = self._is_own(path) or self._commits.has_file(path)
        if not is_let_in:
            self.left_out.append(path)
        return is_let_in

    def _leave_out_target(self, link: str) -> None:
        """The walk may be past it already, so whoever copies must be told to skip it."""
        target = os.path.realpath(link)
        is_inside = target.startswith(f"{self._host}/") and os.path.isfile(target)
        if is_inside and not (self._is_named(target) or self._commits.has_file(target)):
            self.left_out.append(target)

    def _is_named(self, path: str) -> bool:
        """An ordinary folder's name does not stand for the credentials in it."""
        return path in self._named or any(is_within(path, one) for one in self._named_stores)


def _is_in_store(path: str, top: str) -> bool:
    """Whether it is, or below `top` lies in, a folder of credentials such as .aws."""
    folders = (str(one) for one in (path, *PurePath(path).parents) if is_within(str(one), top))
    return any(holds_credentials(folder, is_folder=True) for folder in folders)


def is_excluded(policy: Policy, grant: str, path: str, *, is_folder: bool, flags: int = 0) -> bool:
    """`path` is relative to `grant`, and is judged from the top of a read path around that too."""
    if not (policy.exclude and path):
        return False
    patterns = compile_patterns(policy.exclude, flags)
    tops = [grant, *(top for top in policy.read_paths if grant.startswith(f"{top}/"))]
    return any(patterns.exclude(f"{grant}/{path}"[len(t) + 1 :], is_folder=is_folder) for t in tops)
