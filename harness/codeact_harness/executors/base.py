"""What an executor does: start a guest, carry its messages and kill it.

Deadlines, caps and tool dispatch are not its business; they are written once, above it.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.message import DecodeError

from codeact_harness.common import in_limited_thread, printable
from codeact_harness.errors import CodeActError, ConfigError, PolicyError, ProtocolError
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, as_copies
from codeact_harness.results import Stats
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage, Ready

Progress = Callable[[str], None]

_CLOSES_AT_ONCE = 8


def to_stderr(line: str) -> None:
    print(f"codeact: {printable(line)}", file=sys.stderr, flush=True)


def check_modules(preload: Sequence[str]) -> tuple[str, ...]:
    names = (preload,) if isinstance(preload, str) else tuple(preload)
    for name in names:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            raise ConfigError(
                f'{name!r:.60} is not a module. Write preload=["pandas", "matplotlib.pyplot"].'
            )
    return names


def parse_message(data: bytes) -> GuestMessage:
    try:
        return GuestMessage.FromString(data)
    except DecodeError:
        raise ProtocolError("a malformed message") from None


class MountFailed(Exception):
    """The engine cannot see a read path as the host does. Start again, with copies."""


@dataclass(frozen=True)
class Capabilities:
    linux: bool = True
    """Guests have processes, threads and sockets, under a Linux kernel's limits."""
    mounts: bool = True
    checkpoints: bool = True


class Guest(ABC):
    """One running guest. It serves one sandbox and is then destroyed.

    `check`, `measure`, `start_remedy` and `close` may block, and get a thread. The I/O loop calls
    the rest.
    """

    name: str
    grants: Sequence[PathGrant]
    """The granted paths. Those with no `why_copied` are mounted; the caller copies the rest."""

    out_of_memory = False
    """The whole guest was ended for lack of memory."""

    hung_up = False
    """Its channel has ended, though `receive` may still be finding out why."""

    exit_reason = "stopped"
    """Completes "The guest ...", once `receive` has returned None."""

    refusal: CodeActError | None = None
    """Why it was not started after all, if that was learnt only from its channel."""

    @abstractmethod
    async def receive(self) -> GuestMessage | None:
        """Return its next message, or None once it is gone."""

    @abstractmethod
    def send(self, message: HostMessage) -> None:
        """Send what the guest takes now, and keep the rest."""

    @property
    @abstractmethod
    def is_behind(self) -> bool:
        """Whether it has yet to take something that was sent."""

    @abstractmethod
    async def drain(self) -> None:
        """Wait until it has taken all. Raise OSError if it never will."""

    @abstractmethod
    def check(self, ready: Ready) -> None:
        """Raise PolicyError unless the guest is confined as its policy asks, or MountFailed."""

    @abstractmethod
    def stop_step(self, step: int, *, kill: bool) -> None:
        """Interrupt a step, or kill its processes. Never blocks."""

    def stop_program(self, program: int) -> None:
        """Kill a program's tree. Never blocks. Only Linux guests have programs."""
        raise NotImplementedError

    def stats(self) -> Stats | None:
        """What it uses. With None, its supervisor is asked."""
        return None

    def measure(self) -> Stats | None:
        """What it takes of this machine, as seen from outside. None if it runs on another."""
        return self.stats()

    def identify(self, identity: Identity) -> None:  # noqa: B027
        """Learn whose it is. Only a pool's guest did not know that at its start."""

    @abstractmethod
    def disconnect(self) -> None:
        """End all waits for it, and leave the loop. `close` follows, but may have to wait its turn.

        So this also does what it can to stop the guest without blocking.
        """

    @abstractmethod
    def close(self) -> None:
        """Destroy the guest, and return when it is gone. Called once."""

    async def destroy(self) -> None:
        """Call `close` on a thread."""
        await in_limited_thread(f"close {type(self).__name__}", _CLOSES_AT_ONCE, self.close)

    @abstractmethod
    def stderr_tail(self) -> str:
        """What the guest's runtime wrote to its own stderr, for when it fails to start."""

    def start_remedy(self) -> str | None:
        """Why it failed to start and what to do, if that is known."""
        return None


class Executor(ABC):
    """Configuration only, so threads and agents may share one."""

    starts_at_once: ClassVar[int] = 8
    """Each start takes a thread. More of them wait in line."""
    boots_at_once: ClassVar[int] = max(8, os.cpu_count() or 1)
    """From the start to the handshake. More would be no quicker, and would starve running steps."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities()

    def resolve(self) -> "Executor":
        """The executor that really starts the guests."""
        return self

    def candidates(self) -> list["Executor"]:
        """Those that `resolve` chooses from."""
        return [self]

    def accept(self, policy: Policy, grants: Sequence[PathGrant]) -> Sequence[PathGrant]:
        """Refuse a policy that cannot be enforced, and mark the paths that must be copied."""
        if policy.checkpoints and not self.capabilities.checkpoints:
            raise PolicyError(
                "There are no checkpoints on Pyodide or under gVisor. Leave that unset, or use "
                'executor="container" with its default runtime.'
            )
        if not self.capabilities.mounts:
            grants = as_copies(grants, f"the {self.name} executor has no mounts")
        self.describe(policy, grants)  # for the refusals that are the executor's own
        return grants

    def checks(self) -> dict[str, Callable[[], str]]:
        """For `codeact doctor`: each describes a part of the set-up, or raises."""
        return {"image" if self.capabilities.linux else "runtime": self.build}

    def tag(self, name: str) -> str:
        """Build the image, and give it a name that a registry will take."""
        raise ConfigError(f"--tag names a container's image. Drop it, or --executor {self.name}.")

    def with_modules(self, modules: Sequence[str]) -> "Executor":
        """One whose guests can import these, where they would otherwise be kept from them."""
        return self

    def for_tenant(self, name: str) -> "Executor":
        """One whose guests share as little as can be with those of a server's other tenants."""
        return self

    def with_deno(self, program: str) -> "Executor":
        raise ConfigError('deno_command is for executor="pyodide". Drop one of the two.')

    @abstractmethod
    def build(self, progress: Progress = to_stderr) -> str:
        """Fetch or build what guests need, and return its name. `start` does so if need be."""

    @abstractmethod
    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        """Start a guest, under a policy and with grants that `accept` has passed.

        A pool's guest starts before its sandbox exists, and so has no `identity`.
        """

    @abstractmethod
    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        """Such a guest's limits and gaps, in sentences for the model. It may raise PolicyError."""
