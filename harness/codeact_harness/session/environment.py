"""What a guest offers, in words that a model can be given."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from codeact_harness.common import atomic
from codeact_harness.common.cache import cache_folder
from codeact_harness.executors.base import Executor
from codeact_harness.executors.build.source import digest
from codeact_harness.policy.grants import survey
from codeact_harness.policy.policy import Policy

ON_GVISOR = "The kernel is gVisor's."


@dataclasses.dataclass(frozen=True)
class Environment:
    """What a step finds in the guest."""

    python: str
    packages: tuple[str, ...]
    limits: tuple[str, ...]

    @property
    def what_is_installed(self) -> str:
        names = ", ".join(package.partition("==")[0] for package in self.packages)
        return f"Installed beside the standard library: {names or 'nothing'}."


def describe(
    python: str, packages: Iterable[str], limits: Iterable[str], policy: Policy
) -> Environment:
    return Environment(python, tuple(packages), (*limits, *_access(policy)))


def expected(
    executor: Executor, policy: Policy, start: Callable[[], Future[Environment]]
) -> Environment:
    """Start a guest, and say what it will offer, going by the last one of its image.

    This lets the first call to the model overlap the start. Only an image's first guest is waited
    for. A broken set-up or a policy that cannot be met still raises here, before a token is spent.
    """
    limits = executor.describe(policy, survey(policy))
    name = digest({repr(executor): executor.build().encode()})
    real = start()
    path = cache_folder() / f"contents-{name}.txt"
    try:
        known = path.read_text("utf-8").split()
    except (OSError, ValueError):
        known = []

    def remember(_: object) -> None:
        with contextlib.suppress(Exception):  # it did not start, or the cache is read-only
            if (found := [real.result().python, *real.result().packages]) != known:
                with (
                    atomic.folder_below(str(path.parent), ()) as folder,
                    atomic.replacing(folder, path.name) as file,
                ):
                    file.write("\n".join(found).encode())

    real.add_done_callback(remember)
    return describe(known[0], known[1:], limits, policy) if known else real.result()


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
