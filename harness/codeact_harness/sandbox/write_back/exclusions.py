"""The paths below a write path that are never saved. The guest is not relied on to omit them."""

import re
from collections.abc import Callable, Sequence

from codeact_harness.policy import PathGrant
from codeact_proto.patterns import Patterns


class Exclusions:
    def __init__(
        self, grants: Sequence[PathGrant], lines: Sequence[str], is_known: Callable[[str], bool]
    ) -> None:
        self._grants = [grant for grant in grants if grant.is_folder and (lines or grant.checkout)]
        self._is_known = is_known
        # To the host's file system, .VENV may be .venv.
        self._patterns = Patterns(lines), Patterns(lines, re.IGNORECASE)

    def refusal(self, path: str, *, is_folder: bool) -> tuple[str, str] | None:
        """Return the topmost part of `path` that may not be changed, and why."""
        grant = next((one for one in self._grants if path.startswith(f"{one.guest}/")), None)
        names = path[len(grant.guest) + 1 : 4096].split("/", 64) if grant else []
        for depth in range(1, len(names) + 1):
            assert grant
            part, is_dir = "/".join(names[:depth]), is_folder or depth < len(names)
            whole = f"{grant.guest}/{part}"
            patterns = self._patterns[: 1 if self._is_known(whole) else 2]
            if any(one.exclude(part, is_folder=is_dir) for one in patterns):
                return whole, "the policy's `exclude` covers it"
            if grant.checkout and (why := grant.checkout.refusal(part, is_folder=is_dir)):
                return whole, why
        return None
