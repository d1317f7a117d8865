"""One guest of a pool, from its start until it is handed out, and what it may be used for."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from codeact_harness.policy.grants import Share
from codeact_harness.policy.policy import Policy
from codeact_harness.session.session import Session

# A write path changes with each run. While it has grown by less than this share of `disk`, the
# guest's scratch space is still divided nearly as a new one's would be.
_GROWTH = 1 / 16


@dataclass(frozen=True)
class Need:
    """A policy, and its granted paths as they stand now."""

    policy: Policy
    shares: Sequence[Share]
    inodes: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, policy: Policy, shares: Sequence[Share]) -> "Need":
        # A mount follows the file, and not its name.
        mounted = (os.stat(share.host) for share in shares if not share.why_copied)
        return cls(policy, shares, tuple((found.st_dev, found.st_ino) for found in mounted))

    def has_policy(self, policy: Policy) -> bool:
        # An executor may refuse a field that was set, and accept the same value as a default.
        return self.policy == policy and self.policy.model_fields_set == policy.model_fields_set


@dataclass(eq=False)
class Spare:
    need: Need
    session: Session | None = None
    """None while it starts."""
    expires: float = math.inf

    def suits(self, need: Need) -> bool:
        if self.need == need:  # even if it cannot start: then the caller must be told why
            return True
        if not self.need.has_policy(need.policy) or self.need.inodes != need.inodes:
            return False
        # The executor may have chosen to copy what could have been mounted.
        as_started = self.session.guest.shares if self.session else self.need.shares
        for then, now, started in zip(self.need.shares, need.shares, as_started, strict=True):
            if replace(now, size=then.size, largest=then.largest) != then:
                return False
            room = then.size + need.policy.disk * _GROWTH * then.writable
            if started.why_copied and (now.size > room or now.largest > need.policy.max_transfer):
                return False
        return True
