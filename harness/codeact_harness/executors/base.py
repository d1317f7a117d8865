"""What an executor does: start a guest, carry its messages and kill it.

Deadlines, caps and tool dispatch are not its business; they are written once, above it.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from codeact_harness.common.text import printable
from codeact_harness.policy.grants import PathGrant
from codeact_harness.policy.policy import Policy
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, Ready

Progress = Callable[[str], None]


def to_stderr(line: str) -> None:
    print(f"codeact: {printable(line)}", file=sys.stderr, flush=True)


class MountFailed(Exception):
    """The engine cannot see a read path as the host does. Start again, with copies."""


class Guest(ABC):
    """One running guest. It serves one sandbox and is then destroyed."""

    grants: Sequence[PathGrant]
    """The granted paths. Those with no `why_copied` are mounted; the caller copies the rest."""

    limits: Sequence[str]
    """Sentences for the model on the limits and the gaps that are this executor's own."""

    checkpoints = False
    """It is to roll back after a hard failure."""

    out_of_memory = False
    """The whole guest was ended for lack of memory."""

    exit_reason = "stopped"
    """Completes "The guest ...", once `exchange` has ended."""

    @abstractmethod
    def exchange(self, outgoing: Iterator[HostMessage]) -> Iterator[GuestMessage]:
        """Send `outgoing` as the guest takes it, and yield its messages until it is gone."""

    @abstractmethod
    def check(self, ready: Ready) -> None:
        """Raise PolicyError unless the guest is confined as its policy asks, or MountFailed."""

    @abstractmethod
    def stop_step(self, step: int, *, kill: bool) -> None:
        """Interrupt a step, or kill its processes. Never blocks."""

    @abstractmethod
    def close(self) -> None:
        """Destroy the guest, and return when it is gone. Called once."""

    @abstractmethod
    def stderr_tail(self) -> str:
        """What the guest's runtime wrote to its own stderr, for when it fails to start."""


class Executor(ABC):
    """Configuration only, so threads and agents may share one."""

    def resolve(self) -> "Executor":
        """The executor that really starts the guests."""
        return self

    @abstractmethod
    def build(self, progress: Progress = to_stderr) -> str:
        """Fetch or build what guests need, and return its name. `start` does so if need be."""

    @abstractmethod
    def start(self, policy: Policy, grants: Sequence[PathGrant] = ()) -> Guest:
        """Start a guest, or raise PolicyError if the policy cannot be enforced."""

    @abstractmethod
    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        """The `limits` that such a guest would have. It raises as `start` would."""
