"""What a guest offers, in words that a model can be given."""

import dataclasses
from collections.abc import Iterable

from codeact_harness.policy import Policy


@dataclasses.dataclass(frozen=True)
class Environment:
    """What a step finds in the guest."""

    python: str
    packages: tuple[str, ...]
    limits: tuple[str, ...]
    gvisor: bool = False

    @property
    def what_is_installed(self) -> str:
        names = ", ".join(package.partition("==")[0] for package in self.packages)
        return f"Installed beside the standard library: {names or 'nothing'}."


def describe(
    policy: Policy, limits: Iterable[str], python: str, packages: Iterable[str], gvisor: bool
) -> Environment:
    kernel = ["The kernel is gVisor's."] if gvisor else []
    return Environment(python, tuple(packages), (*limits, *kernel, *_access(policy)), gvisor)


def _access(policy: Policy) -> list[str]:
    sentences = ["There is no network."]
    if policy.allow_hosts:
        sentences = [f"HTTP and HTTPS work for these hosts only: {', '.join(policy.allow_hosts)}."]
    if policy.credentials:
        hosts = ", ".join(policy.credentials)
        sentences.append(f"Requests to {hosts} are authenticated for you; add no key.")
    if policy.read_paths:
        sentences.append(f"You can read: {', '.join(policy.read_paths)}.")
    if policy.write_paths:
        sentences.append(
            f"What you write here is saved for the user: {', '.join(policy.write_paths)}."
        )
    return sentences
