"""What the host's git knows of a write path, which may hold checkouts or lie in one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from codeact_harness.common import printable
from codeact_harness.errors import PolicyError
from codeact_harness.policy import git, hooks
from codeact_harness.policy.paths import is_within


@dataclass(frozen=True)
class Checkout:
    """Its sets have paths that are relative to the write path."""

    top: str
    """Where it is on the host."""
    tracked: frozenset[str]
    filtered: frozenset[str]
    """The files that a filter such as Git LFS stores in another form."""
    hook_paths: frozenset[str]
    named_by_hooks: frozenset[str]
    has_hooks_at_top: bool
    runs_pre_commit: bool


def find(granted: str, inner_tops: Iterable[str]) -> tuple[Checkout, ...]:
    """`inner_tops` are the folders at or below `granted` that have a .git. The deepest is first."""
    folder = granted if os.path.isdir(granted) else os.path.dirname(granted)
    tops = {top for top in inner_tops if git.is_checkout(top)}
    tops.update(filter(None, [git.checkout_around(folder)]))
    found = []
    for top in sorted(tops, reverse=True):
        try:
            found.append(_look_at(top, granted))
        except git.GitMissing:
            if is_within(top, granted):
                raise PolicyError(
                    f"write_paths: {top} is a Git checkout, and its hooks cannot be found without "
                    "git. Install git, or grant the checkout in read_paths."
                ) from None
        except git.GitError as error:
            raise PolicyError(
                f"write_paths: git will not look at the checkout {top}, so its hooks cannot be "
                f"guarded. It said: {printable(str(error))[:300]}. Make `git status` work there, "
                "as by adding it to safe.directory, or grant it in read_paths."
            ) from None
    return tuple(found)


def _look_at(top: str, granted: str) -> Checkout:
    def below(paths: Iterable[str]) -> frozenset[str]:
        whole = (os.path.join(top, path) for path in paths)
        return frozenset(path[len(granted) + 1 :] for path in whole if is_within(path, granted))

    found = hooks.find(top)
    if any(is_within(granted, path) for path in found.paths if not is_within(top, path)):
        raise PolicyError(
            f"write_paths: the host's git runs or obeys {granted}, so no change to it could be "
            "saved. Grant it in read_paths."
        )
    return Checkout(
        top,
        tracked=below(git.fields(top, "ls-files", "-z")),
        filtered=below(git.filtered_files(top)),
        hook_paths=below(found.paths) - {""},
        named_by_hooks=below(found.named_files),
        has_hooks_at_top=found.are_at_top,
        runs_pre_commit=found.run_pre_commit,
    )
