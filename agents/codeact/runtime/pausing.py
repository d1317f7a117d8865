"""What a run needs in order to stop at a call that is approved later, and to go on from there."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from codeact.messages import Reply
from codeact_harness.results import StepResult

RunStep = Callable[[], Awaitable[StepResult | None]]


class Postponed(Exception):
    """A tool call of ReAct's must wait. The other calls of its reply are looked at first."""


class Paused(BaseException):
    """Ends a run whose turn waits for approvals. Its conversation catches it."""


@dataclass(frozen=True)
class PausedTurn:
    """A loop begins with this, in place of asking the model."""

    step: int
    reply: Reply
    has_succeeded: bool
    """Whether one of the call's earlier steps has."""


class Pauser(Protocol):
    def begin_turn(self) -> None: ...

    async def around_step(self, run_step: RunStep) -> StepResult | None:
        """It may raise Paused."""
