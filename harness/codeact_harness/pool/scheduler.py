"""Decides which guests a pool starts, keeps and hands out."""

import contextlib
import itertools
import math
import os
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from codeact_harness.common import Alarm, CancelScope, Promise, clock, io_loop, logger
from codeact_harness.errors import ExecutorError, SandboxClosedError
from codeact_harness.pool.spare import GuestSpec, Spare
from codeact_harness.session.environment import Environment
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
    future: Promise[Session] = field(default_factory=Promise)


class PoolScheduler:
    """Serves requests in order, with at most `max_alive` guests. Use it on the I/O loop.

    Spares follow the policies that were last served. Only a failure of the pool's own policy is
    the pool's: any other goes to its one caller.
    """

    def __init__(
        self,
        source: GuestSource,
        first: GuestSpec,
        preload: Sequence[str],
        size: int,
        max_alive: int,
        max_wait: float,
    ) -> None:
        self._source = source
        self._preload = preload
        self._size = size
        self._max_alive = max_alive
        self._max_wait = max_wait
        self._first = first
        self._recent: deque[GuestSpec] = deque(maxlen=size)
        self._queue: OrderedDict[_Ticket, None] = OrderedDict()
        self._spares: list[Spare] = []
        self._dying: set[Session] = set()
        self._offers: dict[Session, Callable[[], None]] = {}
        self._alive = 0  # starting, spare, handed out and dying
        self._refill_at = 0.0
        self._backoff = 0.0
        self._last_served: tuple[GuestSpec, Environment] | None = None
        self._alarms: set[Alarm] = set()
        self._failure: Exception | None = None
        self._closed = False
        io_loop.spawn(self._schedule())

    @property
    def ready(self) -> int:
        return sum(bool(spare.session and not spare.session.ended) for spare in self._spares[:])

    async def take(self, spec: GuestSpec, scope: CancelScope) -> Session:
        """Wait in the queue."""
        self._check_open()
        if len(self._spares) >= self._size:  # or a steady demand would put it off for good
            self._refill_at = max(self._refill_at, clock.now() + _REFILL_DELAY)
        # The latest look at a policy's paths replaces the earlier ones.
        known = [spec if old.has_policy(spec.policy) else old for old in self._recent]
        self._recent = deque(known, self._size)
        ticket = _Ticket(spec, clock.now() + self._max_wait)
        self._queue[ticket] = None
        self._serve()
        self._announce_change()
        try:
            return await scope.result(ticket.future)
        finally:
            if not ticket.future.done():
                del self._queue[ticket]
                self._announce_change()

    def environment_for(self, spec: GuestSpec) -> Environment | None:
        """That of a guest like the one that this request would get."""
        for spare in self._spares:
            if spare.session and spare.suits(spec):
                return spare.session.environment
        if self._last_served and self._last_served[0] == spec and not self._failure:
            return self._last_served[1]
        return None

    @contextlib.contextmanager
    def offering(self, session: Session, on_wanted: Callable[[], None]) -> Iterator[None]:
        """`on_wanted` is called if a request waits for this guest's place."""
        self._offers[session] = on_wanted
        self._announce_change()
        try:
            yield
        finally:
            self._offers.pop(session, None)
            if not session.ended:  # Its sandbox has been used again.
                self._dying.discard(session)
            self._announce_change()

    async def wait_until_full(self) -> None:
        while self.ready < self._size:
            self._check_open()
            is_none_starting = len(self._spares) == self.ready
            if self._failure and is_none_starting:
                raise self._failure
            if self._alive >= self._max_alive and is_none_starting:
                return
            await self._await_change()

    async def close(self) -> None:
        self._closed = True
        for ticket in list(self._queue):
            self._refuse(ticket, SandboxClosedError("The pool was closed. Make a new one."))
        for spare in self._spares[:]:
            self._retire(spare)
        self._announce_change()
        while self._spares or self._dying:
            await self._await_change()

    def _announce_change(self) -> None:
        for alarm in self._alarms:
            alarm.ring()

    async def _await_change(self, until: float = math.inf) -> None:
        alarm = Alarm()
        self._alarms.add(alarm)
        await alarm.sleep(until)
        self._alarms.discard(alarm)

    async def _schedule(self) -> None:
        while not self._closed:
            now = clock.now()
            for spare in [spare for spare in self._spares if spare.expires <= now]:
                self._retire(spare)
            unclaimed = self._serve()
            if unclaimed is not None and now >= self._refill_at:
                self._refill(unclaimed)
            times = [self._refill_at, *(spare.expires for spare in self._spares)]
            times += [
                ticket.expires for ticket in itertools.islice(self._queue, self._max_alive + 1)
            ]
            await self._await_change(min((time for time in times if time > now), default=math.inf))

    def _serve(self) -> list[Spare] | None:
        """Go through the queue in order. Return the spares left over, or None if it is stuck."""
        spares = [one for one in self._spares if not (one.session and one.session.ended)]
        spares.sort(key=lambda spare: spare.session is None)
        dying = len(self._dying)
        is_stuck = False
        answered: list[tuple[_Ticket, Spare | None]] = []
        for ticket in self._queue:
            spare = next((one for one in spares if one.suits(ticket.spec)), None)
            if spare:
                spares.remove(spare)
                if spare.session:
                    answered.append((ticket, spare))
            elif self._alive < self._max_alive:
                self._start(ticket.spec)
            elif dying:
                dying -= 1
            elif spares and spares[0].session:  # It is for another policy, and holds a place.
                self._retire(spares.pop(0))
            elif self._offers:
                self._take_offer()
            elif clock.now() >= ticket.expires:
                answered.append((ticket, None))
            else:
                is_stuck = True
                break
        for ticket, spare in answered:
            if spare:
                self._hand_out(spare, ticket)
            else:
                self._refuse(ticket, self._all_busy())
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
        spare = Spare(spec)
        self._spares.append(spare)
        self._alive += 1
        io_loop.spawn(self._warm(spare))

    async def _warm(self, spare: Spare) -> None:
        session = None
        spec = spare.spec
        try:
            session = await self._source.open_session(spec.policy, spec.grants, CancelScope())
            await session.preload(self._preload)
        except Exception as error:
            if session:
                await session.close()
            self._failed(spare, error)
            return
        spare.session = session
        spare.expires = clock.now() + _MAX_AGE
        self._failure = None
        self._backoff = 0
        if self._closed:
            self._retire(spare)
        self._serve()
        self._announce_change()
        session.gone.add_done_callback(lambda _: self._gone(spare))

    def _failed(self, spare: Spare, error: Exception) -> None:
        self._spares.remove(spare)
        self._alive -= 1
        waiting = next((one for one in self._queue if spare.suits(one.spec)), None)
        if waiting:
            self._refuse(waiting, error)
        elif not self._failure and not self._closed:
            logger.info("a pool could not start a guest: %s", error)
        policy = spare.spec.policy
        if self._first.has_policy(policy):
            self._failure = error
            self._backoff = min(_MAX_BACKOFF, self._backoff * 2 or 0.5)
            self._refill_at = clock.now() + self._backoff
        else:
            others = [spec for spec in self._recent if not spec.has_policy(policy)]
            self._recent = deque(others, self._size)
        self._announce_change()

    def _gone(self, spare: Spare) -> None:
        if spare in self._spares:  # it died while it waited
            self._spares.remove(spare)
        if spare.session:
            self._dying.discard(spare.session)
            self._offers.pop(spare.session, None)
        self._alive -= 1
        self._announce_change()

    def _hand_out(self, spare: Spare, ticket: _Ticket) -> None:
        assert spare.session
        del self._queue[ticket]
        self._spares.remove(spare)
        self._recent.append(ticket.spec)
        self._last_served = (ticket.spec, spare.session.environment)
        ticket.future.set_result(spare.session)

    def _refuse(self, ticket: _Ticket, error: Exception) -> None:
        del self._queue[ticket]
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
