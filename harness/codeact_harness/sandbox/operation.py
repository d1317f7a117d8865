"""What a step, a program and a snapshot share: send, wait until the deadline, and stop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from codeact_harness.common import CancelScope, Latch, logger, wait_for
from codeact_harness.sandbox.output import Output
from codeact_harness.session.exchanges import Exchange
from codeact_harness.session.session import Session

# Seconds for KeyboardInterrupt to unwind the code, and then for the guest to kill it.
INTERRUPT_GRACE = 0.5
KILL_GRACE = 4.0  # A hundred large processes take a while to die.

# A request to stop is repeated, since the first may overtake the operation itself.
_INTERRUPTS = 5

StopCause = Literal["interrupt", "timeout", "budget"]


@dataclass(kw_only=True)
class Facts:
    """What the host saw of any operation."""

    output: Output
    sent: bool = False
    stopped_by: StopCause | None = None
    duration: float = 0


FactsT = TypeVar("FactsT", bound=Facts)


class Operation(Exchange, ABC, Generic[FactsT]):
    """Something that a guest does, under a deadline that the host keeps.

    `run` waits for none of the user's code. It returns only when the operation is over, or when its
    guest has been given up.
    """

    kills = 1
    """How often the guest is asked to kill it."""

    def __init__(self, facts: FactsT, caller: CancelScope, max_value_size: int = 0) -> None:
        super().__init__(max_value_size)
        self.facts = facts
        # Each scope lies within the one before it, and stops when that one does.
        self.caller_scope = caller
        """Cancelled when nobody will read the result, as after Ctrl-C."""
        self.scope = CancelScope(caller)
        """Also cancelled by `interrupt`, after which the caller still reads the result."""
        self.deadline_scope = CancelScope(self.scope)
        """Also stops at the operation's own timeout."""
        self.concluded = Latch()
        """Set once its changes to the write paths have been saved."""

    async def run(self, session: Session) -> None:
        self.session = session
        try:
            self._send()
            await self._wait()
        finally:
            if not self.over.done():
                self.facts.stopped_by = self._stop_cause()
                await self._stop()

    @abstractmethod
    def _send(self) -> None:
        """Set the deadline of `deadline_scope`, and begin the exchange."""

    @abstractmethod
    def _ask_to_stop(self, *, kill: bool) -> None:
        """It is repeated, and its answer is not waited for."""

    async def _wait(self) -> None:
        if await self.deadline_scope.wait(self.over):
            return
        # A host that was frozen wakes late, and the result may then be waiting to be read.
        lateness = -self.deadline_scope.remaining
        await self._ends_within(min(lateness, INTERRUPT_GRACE))

    def _stop_cause(self) -> StopCause | None:
        if self.scope.expired:
            return "budget"
        if self.session.guest.hung_up:  # It crashed in time, and the reason is on its way.
            return None
        return "timeout" if self.deadline_scope.expired else "interrupt"

    async def _stop(self) -> None:
        """Interrupt it, then have the guest kill it, and then give up the guest."""
        name = self.session.guest.name
        logger.debug("guest %s: stopping %s (%s)", name, self, self.facts.stopped_by)
        try:
            for _ in range(_INTERRUPTS):
                self._ask_to_stop(kill=False)
                if await self._ends_within(INTERRUPT_GRACE / _INTERRUPTS):
                    return
            for _ in range(self.kills):
                self._ask_to_stop(kill=True)
                if await self._ends_within(KILL_GRACE / self.kills):
                    return
            # A program's result may be queued behind a file, which has a deadline of its own.
            transfer = self.session.transfer
            if transfer:
                await wait_for(transfer.over)
                await self._ends_within(INTERRUPT_GRACE)
        finally:
            if not self.over.done():
                self.session.end("stopped answering")

    async def _ends_within(self, seconds: float) -> bool:
        return await CancelScope(timeout=seconds).wait(self.over)
