"""What a guest offers, in words that a model can be given."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from codeact_harness.common import printable
from codeact_harness.executors.base import Executor
from codeact_harness.executors.build.recipe import data_packages
from codeact_harness.policy import PathGrant, Policy
from codeact_harness.policy.allowlist import Allowlist
from codeact_proto import HOME, WORKDIR

_NAMED_PATTERNS = 30
_LOOPBACK = "localhost,127.0.0.1,0.0.0.0,::1"
_CHECKOUT = (
    "In {}, the user gets the changed files, and not Git's own: commits and branches stay here."
)
_FILTERED = "In {}, git does not look at the files that Git LFS or another filter keeps."
_LEFT_OUT = (
    "These may hold credentials, so they are missing or empty in the sandbox: {}. The user can "
    "grant one by its own name, in read_paths (--read)."
)
_NAMED_FILES = 20


@dataclasses.dataclass(frozen=True)
class Environment:
    """What a step finds in the guest.

    Attributes:
        python: The version of Python.
        packages: What is installed.
        limits: The policy, in sentences for a model.
        gvisor: Whether it runs under gVisor.
        programs: The well-known programs that shell lines can run.
    """

    python: str
    packages: tuple[str, ...]
    limits: tuple[str, ...]
    gvisor: bool = False
    programs: tuple[str, ...] = ()

    @property
    def what_is_installed(self) -> str:
        return self.installed(with_versions=False)

    def has_package(self, name: str) -> bool:
        return any(package.lower().startswith(f"{name}==") for package in self.packages)

    def installed(self, *, with_versions: bool) -> str:
        return _describe_packages(self.packages, with_versions)


@functools.lru_cache(maxsize=16)
def _describe_packages(packages: tuple[str, ...], with_versions: bool) -> str:
    """What only serves the data packages would take more words than those do."""
    chosen, needed = data_packages()
    names = {canonicalize_name(one.partition("==")[0]): one for one in packages}
    left_out = needed | {"pip", "wheel"} if chosen <= names.keys() else frozenset()
    listed = ", ".join(
        one.replace("==", " ") if with_versions else one.partition("==")[0]
        for name, one in names.items()
        if name not in left_out
    )
    rest = ", and what those depend on" if left_out else ""
    return f"Installed beside the standard library: {listed or 'nothing'}{rest}."


def limits_of(executor: Executor, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
    limits = executor.describe(policy, grants)
    for grant in grants:
        if grant.writable and grant.repositories:
            limits.append(_CHECKOUT.format(grant.guest))
        if any(checkout.filtered for checkout in grant.checkouts):
            limits.append(_FILTERED.format(grant.guest))
    return limits + left_out_of(grants)


def left_out_of(grants: Sequence[PathGrant]) -> list[str]:
    """One sentence, if anything was."""
    paths = [f"{grant.guest}/{path}"[:200] for grant in grants for path in grant.left_out]
    if not paths:
        return []
    shown = ", ".join(paths[:_NAMED_FILES])
    if len(paths) > _NAMED_FILES:
        shown += f" and {len(paths) - _NAMED_FILES} more"
    return [printable(_LEFT_OUT.format(shown))]


def describe(
    policy: Policy,
    limits: Iterable[str],
    python: str,
    packages: Iterable[str],
    gvisor: bool,
    programs: Iterable[str] = (),
) -> Environment:
    kernel = ["The kernel is gVisor's."] if gvisor else []
    sentences = *limits, *kernel, *_access(policy)
    return Environment(python, tuple(packages), sentences, gvisor, tuple(programs))


def variables(policy: Policy) -> dict[str, str]:
    return {**_for_network(policy), **_for_home(policy), **policy.env}


def _for_network(policy: Policy) -> dict[str, str]:
    """Loopback is the guest's own, unless the allowlist opens some of the host's."""
    if not policy.allow_hosts:
        return {"PIP_RETRIES": "0"}
    if Allowlist(policy.allow_hosts).has_loopback:
        return {}
    return dict.fromkeys(["no_proxy", "NO_PROXY"], _LOOPBACK)


def _for_home(policy: Policy) -> dict[str, str]:
    """pip's packages and the caches stay where the interpreter found them as it started."""
    if policy.home == WORKDIR:
        return {}
    return {
        "HOME": policy.home,
        "PYTHONUSERBASE": f"{HOME}/.local",
        "XDG_CACHE_HOME": f"{HOME}/.cache",
        "MPLCONFIGDIR": f"{HOME}/.cache/matplotlib",
    }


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
    patterns = [line for line in policy.exclude if line.strip() and not line.startswith("#")]
    if patterns and (policy.read_paths or policy.write_paths):
        shown = ", ".join(patterns[:_NAMED_PATTERNS])
        if len(patterns) > _NAMED_PATTERNS:
            shown += " and more"
        sentences.append(f"These were left out of those folders, and are not saved: {shown}.")
    return sentences
