"""What saving and restoring share. Both run the values' own code, so both can crash or hang."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codeact_harness.common import CancelScope, clock, format_size, printable
from codeact_harness.errors import ProtocolError
from codeact_harness.policy import Policy
from codeact_harness.sandbox.operation import Facts, Operation
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.snapshots.data import MAX_STEP, size_limit
from codeact_harness.session.session import Session
from codeact_proto.v1 import executor_pb2 as wire

# Each try after the first does without the part on which the last one crashed or hung.
TRIES = 4

# Seconds for the imports, and for going through this much memory, whatever the policy's timeout.
_LEAST_TIMEOUT = 30
_USUAL_MEMORY = 512 << 20
# In bytes a second. Each byte that is moved adds to the timeout.
_SLOWEST_LINK = 2**20
_numbers = itertools.count(2 * MAX_STEP)


@dataclass(kw_only=True)
class TaskFacts(Facts):
    done: wire.SnapshotDone | None = None
    died: wire.Died | None = None
    files_unchanged: bool = False


class SnapshotTask(Operation[TaskFacts]):
    """With `has_copies`, the write paths are a fork's own, and so are part of the state."""

    def __init__(
        self, session: Session, scope: CancelScope, has_copies: bool, avoided: Sequence[str]
    ) -> None:
        super().__init__(TaskFacts(output=Output(session.policy.max_output)), scope)
        self.session = session
        self.label: str | None = None
        """It names the part that the guest began last."""
        self._timeout = _timeout(session.policy)
        self._limit = size_limit(session.policy)

        grants = session.guest.grants
        copies = [grant.guest for grant in grants if grant.writable and has_copies]
        self._request = wire.SnapshotTask(
            number=next(_numbers),
            timeout_ms=round((self._timeout + self._limit.size / _SLOWEST_LINK) * 1000),
            granted=[grant.guest for grant in grants if grant.guest not in copies],
            copies=copies,
            avoided=avoided,
        )

    def __str__(self) -> str:
        return "a snapshot"

    @property
    def has_succeeded(self) -> bool:
        done = self.facts.done
        return done is not None and not done.HasField("error")

    def why_it_failed(self) -> str:
        facts = self.facts
        if facts.stopped_by == "timeout":
            return "it took too long"
        if facts.done and facts.done.HasField("error"):
            return printable((facts.done.error.message or facts.done.error.type)[:300])
        if facts.died.out_of_memory if facts.died else self.session.guest.out_of_memory:
            return f"it needed more than {format_size(self.session.policy.memory)} of memory"
        if facts.died:
            return printable(f"the interpreter {facts.died.cause[:200]}")
        if self.session.ended:
            return f"the guest {self.session.ended}"
        return "it was stopped"

    def _send(self) -> None:
        self.deadline_scope.deadline = clock.now() + self._timeout
        self.facts.sent = not self.session.ended
        self.session.begin(self, self._messages())

    def _messages(self) -> Iterator[wire.HostMessage]:
        yield wire.HostMessage(snapshot_task=self._request)

    def _ask_to_stop(self, *, kill: bool) -> None:
        self.session.guest.stop_step(self._request.number, kill=kill)

    def _allow_time_for(self, size: int) -> None:
        self.deadline_scope.extend(size / _SLOWEST_LINK)

    async def handle(self, kind: str | None, message: wire.GuestMessage) -> bool:
        facts = self.facts
        facts.output.add(message.output)  # Nobody reads it, but this bounds it.
        if kind == "progress":
            self.label = message.progress.label[:300]
        elif kind == "snapshot_done" and message.snapshot_done.number == self._request.number:
            facts.done = message.snapshot_done
            facts.files_unchanged = message.files_unchanged
        elif kind == "died" and message.died.step == self._request.number:
            facts.died = message.died
        elif kind or not message.output:
            raise ProtocolError(f"an unexpected message ({kind or 'empty'}) during a snapshot")
        return kind in ("snapshot_done", "died")


def _timeout(policy: Policy) -> float:
    least = _LEAST_TIMEOUT * max(1, policy.memory / _USUAL_MEMORY) / min(1, policy.cpus)
    return max(policy.timeout, least)
