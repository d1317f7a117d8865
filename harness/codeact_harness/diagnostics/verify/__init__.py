"""Tries the promises of docs/security.md against an executor and a policy.

The security suite runs these same probes, and runs each again with its protection relaxed. They
touch only canaries and loopback servers of their own making.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from codeact_harness.diagnostics.verify import access, limits, privileges
from codeact_harness.diagnostics.verify.context import Broken, NotApplicable, Probe, ProbeContext
from codeact_harness.errors import PolicyError

__all__ = ["PROBES", "Finding", "ProbeContext", "findings_on", "try_probe"]

PROBES = sorted(
    [*access.PROBES, *privileges.PROBES, *limits.PROBES], key=lambda probe: probe.promise
)


@dataclass(frozen=True)
class Finding:
    promise: int
    probe: str
    verdict: Literal["held", "broken", "not applicable"]
    detail: str


def try_probe(probe: Probe, context: ProbeContext) -> Finding:
    try:
        if probe.only not in (None, context.kind):
            raise NotApplicable(f"{probe.only} only")
        with context.for_probe():
            return Finding(probe.promise, probe.name, "held", probe.check(context))
    except NotApplicable as reason:
        return Finding(probe.promise, probe.name, "not applicable", str(reason))
    except (Broken, PolicyError) as reason:  # the latter: the engine dropped a limit
        return Finding(probe.promise, probe.name, "broken", str(reason))


def findings_on(context: ProbeContext) -> Iterator[Finding]:
    for probe in PROBES:
        yield try_probe(probe, context)
