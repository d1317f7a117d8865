"""Which changes below a write path may come back. The guest is not relied on to omit the rest."""

import functools
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

from codeact_harness.common.atomic import TEMPORARY_PREFIX
from codeact_harness.policy import hooks
from codeact_harness.policy.grants import PathGrant
from codeact_harness.policy.paths import named_within
from codeact_harness.policy.policy import Policy
from codeact_harness.policy.walk import is_excluded
from codeact_proto import WORKDIR

# Hidden names that no program runs, or takes a command from.
_INERT = re.compile(
    r"""
      \.(git|docker|npm|prettier|eslint|rg|fd)?ignore | \.gitkeep | \.keep | \.nojekyll
    | \.editorconfig | \.mailmap | \.ds_store | \.env\.(example|sample|template)
    | \.z(array|attrs|group|metadata) | \..+\.crc | \.coverage
    | \.(pytest|mypy|ruff)_cache | \.hypothesis | \.ipynb_checkpoints
    """,
    re.VERBOSE,
)
# Code that runs, and that nobody reads: it is treated as hidden.
_INSTALLED = ("node_modules", "__pycache__")
# Git takes a folder that has a HEAD and some of these for a repository, and obeys the others.
_BESIDE_HEAD = ("objects", "refs", "commondir", "config", "config.worktree", "hooks")
_MODULE = re.compile(r"(\w+)(/__init__)?(\.pyc?|(\.[^/]+)?\.so)")
_ENDS_LOOSELY = re.compile(r"[. ](/|$)")
_MAX_DEPTH = 64

_EXCLUDED = "the policy's `exclude` covers it"
_LEFT_OUT = "the host's own was left out of the sandbox"
_READ_ONLY = "it is granted for reading only"
_REPOSITORY = "the host's git would take it for a repository or its settings"
_HOOK = "the host's git or its hook manager runs or obeys it"
_BY_NAME = "grant it by its own name in write_paths (--write)"
_NAMED_BY_HOOK = f"a hook on the host would run it; to save it anyway, {_BY_NAME}"
_HIDDEN = f"it is hidden or installed, and git does not track it; to save it, {_BY_NAME}"


class Refusal(NamedTuple):
    path: str
    """The topmost part of the path that may not be changed."""
    why: str


class ReturnRules:
    """For one folder. Paths are relative to it."""

    def __init__(self, policy: Policy, grant: PathGrant) -> None:
        self._policy = policy
        self._grant = grant
        named = named_within(grant.guest, policy.read_paths, policy.write_paths)
        self._named = {path for path, is_writable in named.items() if is_writable}
        self._read_only = _folded(named.keys() - self._named)
        self._left_out = _folded(grant.left_out)
        self._repositories = _folded(grant.repositories)
        self._environments = _folded(grant.environments)
        self._hosts_heads = _folded(grant.heads)
        checkouts = grant.checkouts
        self._hook_paths = _folded(path for one in checkouts for path in one.hook_paths)
        self._named_by_hooks = _folded(path for one in checkouts for path in one.named_by_hooks)
        self._has_hooks_at_top = any(one.has_hooks_at_top for one in checkouts)
        # Many files share each folder, so its verdict is worth keeping.
        self._why_never = functools.lru_cache(maxsize=256)(self._judge_name)
        self._pre_commit_tops = [one.top for one in checkouts if one.runs_pre_commit]

    def refusal(
        self,
        path: str,
        *,
        is_folder: bool,
        is_removal: bool = False,
        is_known: Callable[[str], bool] = lambda path: False,
        is_listed: Callable[[str], bool] = lambda path: False,
    ) -> Refusal | None:
        """`is_known` says what the guest was given, and `is_listed` what it has now."""
        for part in _parts(path):
            is_file = part == path and not is_folder
            why = self._why_excluded(part, is_file, is_known) or self._why_never(part, is_file)
            if not why and self._is_beside_head(part, is_listed):
                why = _REPOSITORY
            if why:
                return Refusal(part, why)
        if path not in self._named and self._is_run_by_hook(path):
            return Refusal(path, _NAMED_BY_HOOK)
        if is_removal:  # Python makes its caches again
            path, cache, _ = f"/{path}".partition("/__pycache__")
            path = path[1:]
            is_folder = is_folder or bool(cache)
        return self._hidden_part(path, is_folder, is_listed)

    def _why_excluded(
        self, part: str, is_file: bool, is_known: Callable[[str], bool]
    ) -> str | None:
        if not self._policy.exclude:
            return None
        excludes = functools.partial(is_excluded, self._policy, self._grant.guest, part)
        if excludes(is_folder=not is_file):
            return _EXCLUDED
        # To the host's file system, .VENV may be .venv.
        if not is_known(part) and excludes(is_folder=not is_file, flags=re.IGNORECASE):
            return f"{_EXCLUDED}, but for the case of its letters"
        return None

    def _judge_name(self, part: str, is_file: bool) -> str | None:
        folded = _fold(part)
        name = folded.rpartition("/")[2]
        if name in hooks.GITS_NAMES or (name == "head" and is_file) or folded in self._repositories:
            return _REPOSITORY
        if folded in self._hook_paths or hooks.is_managers_name(name):
            return _HOOK
        if self._has_hooks_at_top and hooks.is_hooks_name(name):
            return _HOOK
        if name.startswith(TEMPORARY_PREFIX):
            return "codeact uses such names for itself"
        if folded in self._left_out:
            return _LEFT_OUT
        return _READ_ONLY if folded in self._read_only else None

    def _is_beside_head(self, part: str, is_listed: Callable[[str], bool]) -> bool:
        folder, _, name = part.rpartition("/")
        if _fold(name) not in _BESIDE_HEAD:
            return False
        return _fold(folder) in self._hosts_heads or is_listed(posixpath.join(folder, "HEAD"))

    def _is_run_by_hook(self, path: str) -> bool:
        if self._named_by_hooks and _fold(path) in self._named_by_hooks:
            return True
        for top in self._pre_commit_tops:
            from_top = _fold(posixpath.relpath(f"{self._grant.host}/{path}", top))
            module = _MODULE.fullmatch(from_top)
            if module and module[1] in hooks.PRE_COMMITS_MODULES:
                return True
        return False

    def _hidden_part(
        self, path: str, is_folder: bool, is_listed: Callable[[str], bool]
    ) -> Refusal | None:
        """A named path vouches for the folders above it, and git for a file that it tracks."""
        parts = _parts(path)
        named = [at for at, part in enumerate(parts) if part in self._named]
        below_named = parts[named[-1] + 1 :] if named else parts
        hidden = next((part for part in below_named if self._is_hidden(part, is_listed)), None)
        if hidden is None or any(path in one.tracked for one in self._grant.checkouts):
            return None
        if is_folder and path in self._vouched_folders:
            return None
        unvouched = (
            part for part in parts[parts.index(hidden) :] if part not in self._vouched_folders
        )
        return Refusal(next(unvouched, path), _HIDDEN)

    def _is_hidden(self, part: str, is_listed: Callable[[str], bool]) -> bool:
        folded = _fold(part)
        name = folded.rpartition("/")[2]
        if name in _INSTALLED or folded in self._environments or is_listed(f"{part}/pyvenv.cfg"):
            return True
        return name.startswith(".") and not _INERT.fullmatch(name)

    @functools.cached_property
    def _vouched_folders(self) -> set[str]:
        tracked = (path for one in self._grant.checkouts for path in one.tracked)
        folders = {posixpath.dirname(path) for path in (*self._named, *tracked)}
        return {part for folder in folders for part in _parts(folder)}


def is_plain(path: str) -> bool:
    """Whether a model's new file may have this relative path in any folder of the host's."""
    rules = ReturnRules(Policy(), PathGrant(WORKDIR, "", writable=True, is_folder=True))
    return rules.refusal(path, is_folder=False) is None


def _parts(path: str) -> list[str]:
    """a, a/b, a/b/c. Anything deeper than these is refused for its depth."""
    return list(itertools.accumulate(path[:4096].split("/", _MAX_DEPTH), "{}/{}".format))


def _folded(paths: Iterable[str]) -> set[str]:
    return set(map(_fold, paths))


@functools.lru_cache(maxsize=256)
def _fold(path: str) -> str:
    """As the most forgiving file system reads it."""
    if path.isascii() and not _ENDS_LOOSELY.search(path):
        return path.lower()
    visible = "".join(sign for sign in path if unicodedata.category(sign) != "Cf")
    names = unicodedata.normalize("NFD", visible).casefold().split("/")
    return "/".join(name.rstrip(". ") for name in names)
