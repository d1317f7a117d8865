"""Stops a step's clock while a person or a sub-agent works, in a way that code cannot keep up."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from codeact_harness.common import CancelScope, clock
from codeact_harness.tools.approval import Question

# So much of the step's timeout is not given back, or the whole wait if that is less.
_COST = {"approved": 0.01, "refused": 0.1}
# The clock stops no more once a step is overdue by so many times the tool's approve_timeout.
_MAX_WAITS = 5
# It stops for sub-agents only within so many seconds of the step's start.
MAX_TIME_FOR_AGENTS = 30 * 60


class StepClock:
    """`on_move` is called after each change of the deadline."""

    def __init__(self, running: CancelScope, timeout: float, on_move: Callable[[], None]) -> None:
        self.has_stopped = False
        self.counted = 0.0
        """Seconds of waiting that were not given back."""
        self._lock = threading.Lock()
        self._running = running
        self._timeout = timeout
        self._on_move = on_move
        self._started = clock.now()
        self._is_attended = True

    @contextlib.contextmanager
    def stopped_for(self, question: Question, scope: CancelScope) -> Iterator[None]:
        asked = clock.now()
        before = self.counted
        left = self._started + self._timeout + _MAX_WAITS * question.timeout - asked
        limit = max(0, min(question.timeout, left)) if self._is_attended else 0
        self.has_stopped = True
        try:
            with scope.paused(limit):
                self._on_move()
                yield
        finally:
            if question.status == "expired":
                self._is_attended = False
            cost = min(_COST.get(question.status, 0) * self._timeout, clock.now() - asked, limit)
            with self._lock:  # waits that overlap pay once
                due = max(0, cost - (self.counted - before))
                self.counted += due
                self._running.extend(-due)
            self._on_move()

    @contextlib.contextmanager
    def stopped_for_agent(self) -> Iterator[None]:
        """Unlike a person's time, an agent's counts towards the run's budget."""
        limit = max(0, self._started + MAX_TIME_FOR_AGENTS - clock.now())
        self.has_stopped = True
        try:
            with self._running.paused(limit, alone=True):
                self._on_move()
                yield
        finally:
            self._on_move()
