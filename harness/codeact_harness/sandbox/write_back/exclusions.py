"""The paths below a write path that are never saved. The guest is not relied on to omit them."""

import re
from collections.abc import Callable, Sequence

from codeact_harness.policy import PathGrant, Policy, is_excluded


class Exclusions:
    def __init__(
        self, grants: Sequence[PathGrant], policy: Policy, is_known: Callable[[str], bool]
    ) -> None:
        self._grants = [one for one in grants if one.is_folder and (policy.exclude or one.checkout)]
        self._policy, self._is_known = policy, is_known

    def refusal(self, path: str, *, is_folder: bool) -> tuple[str, str] | None:
        """Return the topmost part of `path` that may not be changed, and why."""
        grant = next((one for one in self._grants if path.startswith(f"{one.guest}/")), None)
        names = path[len(grant.guest) + 1 : 4096].split("/", 64) if grant else []
        for depth in range(1, len(names) + 1):
            assert grant
            part, is_dir = "/".join(names[:depth]), is_folder or depth < len(names)
            whole = f"{grant.guest}/{part}"
            if is_excluded(self._policy, grant.guest, part, is_folder=is_dir):
                return whole, "the policy's `exclude` covers it"
            # To the host's file system, .VENV may be .venv.
            if not self._is_known(whole) and is_excluded(
                self._policy, grant.guest, part, is_folder=is_dir, flags=re.IGNORECASE
            ):
                return whole, "the policy's `exclude` covers it, but for the case of its letters"
            if grant.checkout and (why := grant.checkout.refusal(part, is_folder=is_dir)):
                return whole, why
        return None
