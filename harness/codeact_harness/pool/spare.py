"""One guest of a pool, from its start until it is handed out, and what it may be used for."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from codeact_harness.policy import PathGrant, Policy
from codeact_harness.session.session import Session

# A write path changes with each run. While it has grown by less than this share of `disk`, the
# guest's scratch space is still divided nearly as a new one's would be.
_GROWTH = 1 / 16


@dataclass(frozen=True)
class GuestSpec:
    """A policy, and its granted paths as they stand now."""

    policy: Policy
    grants: Sequence[PathGrant]
    inodes: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, policy: Policy, grants: Sequence[PathGrant]) -> "GuestSpec":
        # A mount follows the file, and not its name.
        mounted = (os.stat(grant.host) for grant in grants if not grant.why_copied)
        return cls(policy, grants, tuple((found.st_dev, found.st_ino) for found in mounted))

    def has_policy(self, policy: Policy) -> bool:
        # An executor may refuse a field that was set, and accept the same value as a default.
        return self.policy is policy or (
            self.policy == policy and self.policy.model_fields_set == policy.model_fields_set
        )


@dataclass(eq=False)
class Spare:
    spec: GuestSpec
    session: Session | None = None
    """None while it starts."""
    expires: float = math.inf

    def suits(self, spec: GuestSpec) -> bool:
        if self.spec == spec:  # even if it cannot start: then the caller must be told why
            return True
        if not self.spec.has_policy(spec.policy) or self.spec.inodes != spec.inodes:
            return False
        if len(self.spec.grants) != len(spec.grants):
            return False
        # The executor may have chosen to copy what could have been mounted.
        as_started = self.session.guest.grants if self.session else self.spec.grants
        copied = {grant.guest for grant in as_started if grant.why_copied}
        for then, now in zip(self.spec.grants, spec.grants, strict=True):
            if replace(now, size=then.size, largest=then.largest) != then:
                return False
            room = then.size + spec.policy.disk * _GROWTH * then.writable
            if then.guest in copied and (now.size > room or now.largest > spec.policy.max_transfer):
                return False
        return True
