"""Tries the promises of docs/security.md against an executor and a policy.

The security suite runs these same probes, and runs each again with its protection relaxed. They
touch only canaries and loopback servers of their own making.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from codeact_harness.diagnostics.verify import access, limits, privileges
from codeact_harness.diagnostics.verify.context import Broken, NotApplicable, Probe, ProbeContext
from codeact_harness.errors import PolicyError

__all__ = ["PROBES", "Finding", "ProbeContext", "findings_on", "try_probe"]

_OF_STEPS = [*access.PROBES, *privileges.PROBES, *limits.PROBES]
# These look at the guest or at the host, and not at what runs in it.
_SAME_FOR_PROGRAMS = (
    limits.read_back,
    privileges.setuid_files,
    access.host_packages,
    access.hidden_files,
    access.undo,
)
_OF_PROGRAMS = [
    replace(probe, only="container", as_program=True)
    for probe in _OF_STEPS
    if probe.only != "pyodide" and probe.check not in _SAME_FOR_PROGRAMS
]
PROBES = sorted([*_OF_STEPS, *_OF_PROGRAMS], key=lambda probe: probe.promise)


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
        with context.for_probe(as_program=probe.as_program):
            return Finding(probe.promise, probe.name, "held", probe.check(context))
    except NotApplicable as reason:
        return Finding(probe.promise, probe.name, "not applicable", str(reason))
    except (Broken, PolicyError) as reason:  # the latter: the engine dropped a limit
        return Finding(probe.promise, probe.name, "broken", str(reason))


def findings_on(context: ProbeContext) -> Iterator[Finding]:
    for probe in PROBES:
        yield try_probe(probe, context)
