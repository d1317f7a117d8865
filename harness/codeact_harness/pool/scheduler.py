"""Decides which guests a pool starts, keeps and hands out."""

import contextlib
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from codeact_harness.common import CancelScope, clock, logger, spawn
from codeact_harness.errors import ExecutorError, SandboxClosedError
from codeact_harness.policy import PathGrant, Policy, survey
from codeact_harness.pool.spare import GuestSpec, Spare
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_proto import MAX_IDLE

# A start takes a whole core, so it lets the step that took the last guest go first.
_REFILL_DELAY = 0.05
_MAX_BACKOFF = 60
# A guest is replaced well before it would end itself.
_MAX_AGE = MAX_IDLE * 2 / 3


@dataclass(eq=False)
class _Ticket:
    spec: GuestSpec
    expires: float
    future: Future[Session] = field(default_factory=Future)


class PoolScheduler:
    """Serves requests in order, with at most `max_alive` guests. `_changed` guards all its state.

    Spares follow the policies that were last served. Only a failure of the pool's own policy is
    the pool's: any other goes to its one caller.
    """

    def __init__(
        self,
        source: GuestSource,
        policy: Policy,
        preload: Sequence[str],
        size: int,
        max_alive: int,
        max_wait: float,
    ) -> None:
        self._source, self._preload = source, preload
        self._size, self._max_alive, self._max_wait = size, max_alive, max_wait
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._first = GuestSpec.of(policy, survey(policy))
        self._recent: deque[GuestSpec] = deque(maxlen=size)
        self._queue: list[_Ticket] = []
        self._spares: list[Spare] = []
        self._dying: set[Session] = set()
        self._offers: dict[Session, Callable[[], None]] = {}
        self._alive = 0  # starting, spare, handed out and dying
        self._refill_at = self._backoff = 0.0
        self._failure: Exception | None = None
        self._closed = False
        spawn("pool", self._schedule)

    @property
    def ready(self) -> int:
        return sum(bool(spare.session and not spare.session.ended) for spare in self._spares[:])

    def request(self, policy: Policy, grants: Sequence[PathGrant]) -> Future[Session]:
        """Join the queue. Cancel the future to leave it."""
        if os.getpid() != self._process:
            raise SandboxClosedError("The pool belongs to another process. Make a new one here.")
        ticket = _Ticket(spec := GuestSpec.of(policy, grants), clock.now() + self._max_wait)
        with self._changed:
            self._check_open()
            if len(self._spares) >= self._size:  # or a steady demand would put it off for good
                self._refill_at = max(self._refill_at, clock.now() + _REFILL_DELAY)
            # The latest look at a policy's paths replaces the earlier ones.
            known = [spec if old.has_policy(policy) else old for old in self._recent]
            self._recent = deque(known, self._size)
            self._queue.append(ticket)
            self._serve()
            self._changed.notify_all()
        return ticket.future

    def peek(self, policy: Policy, grants: Sequence[PathGrant]) -> Session | None:
        """A guest like the one that this request would get."""
        spec = GuestSpec.of(policy, grants)
        return next(
            (one.session for one in self._spares[:] if one.session and one.suits(spec)), None
        )

    @contextlib.contextmanager
    def offering(self, session: Session, on_wanted: Callable[[], None]) -> Iterator[None]:
        """`on_wanted` is called if a request waits for this guest's place. It must not block."""
        with self._changed:
            self._offers[session] = on_wanted
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._offers.pop(session, None)
                if not session.ended:  # Its sandbox has been used again.
                    self._dying.discard(session)
                self._changed.notify_all()

    def wait_until_full(self) -> None:
        with self._changed:
            while self.ready < self._size:
                self._check_open()
                if self._failure and len(self._spares) == self.ready:
                    raise self._failure
                if self._alive >= self._max_alive and len(self._spares) == self.ready:
                    return
                self._changed.wait()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._changed:
            self._closed = True
            for ticket in self._queue[:]:
                self._refuse(ticket, SandboxClosedError("The pool was closed. Make a new one."))
            for spare in self._spares[:]:
                self._retire(spare)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._spares or self._dying))

    def _schedule(self) -> None:
        with self._changed:
            while not self._closed:
                now = clock.now()
                for spare in [spare for spare in self._spares if spare.expires <= now]:
                    self._retire(spare)
                unclaimed = self._serve()
                if unclaimed is not None and now >= self._refill_at:
                    self._refill(unclaimed)
                times = [self._refill_at, *(spare.expires for spare in self._spares)]
                times += (ticket.expires for ticket in self._queue)
                soonest = min((one for one in times if one > now), default=math.inf)
                clock.wait(self._changed.wait, soonest)

    def _serve(self) -> list[Spare] | None:
        """Go through the queue in order. Return the spares left over, or None if it is stuck."""
        spares = [one for one in self._spares if not (one.session and one.session.ended)]
        spares.sort(key=lambda spare: spare.session is None)
        dying, is_stuck = len(self._dying), False
        for ticket in self._queue[:]:
            spare = None if is_stuck else next((s for s in spares if s.suits(ticket.spec)), None)
            if ticket.future.cancelled():
                self._queue.remove(ticket)
            elif spare:
                spares.remove(spare)
                if spare.session:
                    self._hand_out(spare, ticket)
            elif is_stuck or self._alive >= self._max_alive:
                if dying:
                    dying -= 1
                elif spares and spares[0].session:  # it is for another policy, and holds a place
                    self._retire(spares.pop(0))
                elif self._offers:
                    self._take_offer()
                elif clock.now() >= ticket.expires:
                    self._refuse(ticket, self._all_busy())
                else:
                    is_stuck = True
            else:
                self._start(ticket.spec)
        return None if is_stuck else spares

    def _refill(self, spares: list[Spare]) -> None:
        """Keep spares for the policies of the latest requests."""
        missing = []
        for spec in itertools.islice(itertools.cycle(self._recent or [self._first]), self._size):
            if spare := next((spare for spare in spares if spare.suits(spec)), None):
                spares.remove(spare)
            else:
                missing.append(spec)
        for spare in spares:
            self._retire(spare)
        starting = sum(spare.session is None for spare in self._spares)
        at_once = 1 if self._failure else os.cpu_count() or 1
        for spec in missing[: max(0, min(at_once - starting, self._max_alive - self._alive))]:
            self._start(spec)

    def _start(self, spec: GuestSpec) -> None:
        self._spares.append(spare := Spare(spec))
        self._alive += 1
        spawn("pool", lambda: self._warm(spare))

    def _warm(self, spare: Spare) -> None:
        session = None
        try:
            session = self._source.open_session(spare.spec.policy, spare.spec.grants, CancelScope())
            session.preload(self._preload)
        except Exception as error:
            if session:
                session.close()
            self._failed(spare, error)
            return
        with self._changed:
            spare.session, spare.expires = session, clock.now() + _MAX_AGE
            self._failure, self._backoff = None, 0
            if self._closed:
                self._retire(spare)
            self._serve()
            self._changed.notify_all()
        session.gone.add_done_callback(lambda _: self._gone(spare))

    def _failed(self, spare: Spare, error: Exception) -> None:
        with self._changed:
            self._spares.remove(spare)
            self._alive -= 1
            waiting = next((one for one in self._queue if spare.suits(one.spec)), None)
            if waiting:
                self._refuse(waiting, error)
            elif not self._failure and not self._closed:
                logger.info("a pool could not start a guest: %s", error)
            if self._first.has_policy(policy := spare.spec.policy):
                self._failure, self._backoff = error, min(_MAX_BACKOFF, self._backoff * 2 or 0.5)
                self._refill_at = clock.now() + self._backoff
            else:
                others = [spec for spec in self._recent if not spec.has_policy(policy)]
                self._recent = deque(others, self._size)
            self._changed.notify_all()

    def _gone(self, spare: Spare) -> None:
        with self._changed:
            if spare in self._spares:  # it died while it waited
                self._spares.remove(spare)
            if spare.session:
                self._dying.discard(spare.session)
                self._offers.pop(spare.session, None)
            self._alive -= 1
            self._changed.notify_all()

    def _hand_out(self, spare: Spare, ticket: _Ticket) -> None:
        assert spare.session
        self._queue.remove(ticket)
        if ticket.future.set_running_or_notify_cancel():
            self._spares.remove(spare)
            self._recent.append(ticket.spec)
            ticket.future.set_result(spare.session)

    def _refuse(self, ticket: _Ticket, error: Exception) -> None:
        self._queue.remove(ticket)
        if ticket.future.set_running_or_notify_cancel():
            ticket.future.set_exception(error)

    def _retire(self, spare: Spare) -> None:
        """One that is still starting is left to finish."""
        if spare.session:
            self._spares.remove(spare)
            self._dying.add(spare.session)
            spare.session.end("was not needed")

    def _take_offer(self) -> None:
        """That of the guest that has been idle for longest."""
        session = next(iter(self._offers))
        on_wanted = self._offers.pop(session)
        if not session.gone.done():
            self._dying.add(session)
        on_wanted()

    def _all_busy(self) -> ExecutorError:
        return ExecutorError(
            f"All {self._max_alive} of the pool's guests stayed in use for {self._max_wait:g} s. "
            "Close sandboxes when you are done with them, or raise Pool(max_alive=, max_wait=)."
        )

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxClosedError("The pool is closed. Make a new one.")
