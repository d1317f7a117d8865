"""Applies the policy's rules on what may come back, to one guest's paths."""

import io
import json
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from codeact_harness.policy import PathGrant, Policy, ReturnRules, git, hooks, is_within
from codeact_harness.policy.checkouts import Checkout
from codeact_harness.policy.returns import Refusal
from codeact_harness.sandbox.files.write_back.plan import Listing

_STORED_FORM = "it is what git stores for it through a filter such as Git LFS, and not the file"
_HOOK_SETTINGS = "it changes the settings of a hook manager"
_MAX_PACKAGE_FILE = 1 << 20


class Guard:
    """Its paths are the guest's."""

    def __init__(self, policy: Policy, grants: Sequence[PathGrant]) -> None:
        self._files = {grant.guest: grant for grant in grants if not grant.is_folder}
        self._folders = [grant for grant in grants if grant.is_folder]
        self._rules = {grant.guest: ReturnRules(policy, grant) for grant in self._folders}
        self._seen_by_git: set[str] = set()

    def refusal(self, path: str, saved: Listing, listing: Listing) -> Refusal | None:
        """A path that is not in the guest's `listing` is to be deleted."""
        grant = self._grant_of(path)
        if grant is None:
            return None
        top = f"{grant.guest}/"
        refusal = self._rules[grant.guest].refusal(
            path.removeprefix(top),
            is_folder=(listing.get(path) or saved[path]).kind == stat.S_IFDIR,
            is_removal=path not in listing,
            is_known=lambda part: top + part in saved,
            is_listed=lambda part: top + part in listing,
        )
        return refusal and Refusal(top + refusal.path, refusal.why)

    def check_content(self, path: str, file: io.BufferedRandom) -> None:
        """Raise ValueError unless `file` may be saved as `path`."""
        grant = self._files.get(path) or self._grant_of(path)
        if not (grant and grant.checkouts):
            return
        relative = path[len(grant.guest) + 1 :]
        for checkout in grant.checkouts:
            if relative in checkout.filtered and _is_stored(checkout, file):
                raise ValueError(_STORED_FORM)
        own = Path(grant.host, relative)
        if own.name.lower() == "package.json":
            before = _hook_settings(own.read_bytes()) if own.is_file() else {}
            file.seek(0)
            if _hook_settings(file.read(_MAX_PACKAGE_FILE)) != before:
                raise ValueError(_HOOK_SETTINGS)

    def newly_ignored(self, saved: Iterable[str]) -> list[str]:
        """Of the files that were just saved, those that `git status` will not show.

        A .gitignore among them may hide the files of earlier steps too.
        """
        if not any(grant.checkouts for grant in self._folders):
            return []
        paths = set(saved)
        self._seen_by_git |= paths
        if any(path.lower().endswith("/.gitignore") for path in paths):
            paths = self._seen_by_git
        by_checkout: dict[str, dict[str, str]] = defaultdict(dict)
        for path in paths:
            grant = self._grant_of(path)
            host = grant.host + path[len(grant.guest) :] if grant else ""
            tops = [one.top for one in grant.checkouts if is_within(host, one.top)] if grant else []
            if tops:
                by_checkout[tops[0]][host[len(tops[0]) :].lstrip("/")] = path
        ignored = [
            guests[name] for top, guests in by_checkout.items() for name in _ignored(top, guests)
        ]
        self._seen_by_git.difference_update(ignored)
        return ignored

    def _grant_of(self, path: str) -> PathGrant | None:
        for grant in self._folders:
            if path.startswith(f"{grant.guest}/"):
                return grant
        return None


def _is_stored(checkout: Checkout, file: io.BufferedRandom) -> bool:
    try:
        return git.has_blob(checkout.top, file)
    except git.GitError as error:
        raise ValueError(f"git could not check it: {error}") from None


def _ignored(top: str, paths: Iterable[str]) -> Iterable[str]:
    try:
        return git.ignored(top, paths)
    except git.GitError:  # so it will show nothing
        return paths


def _hook_settings(package: bytes) -> object:
    """What Python cannot read, Node still might, so then it equals only itself."""
    try:
        settings = json.loads(package)
        return {key: settings[key] for key in hooks.PACKAGE_KEYS if key in settings}
    except (ValueError, TypeError, RecursionError):
        return package or {}
