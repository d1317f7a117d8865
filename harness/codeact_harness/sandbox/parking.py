"""Gives up a guest that is idle or old, once its state is in a snapshot.

The next use starts a guest and restores that snapshot, which is `Lifecycle.start`'s job.
"""

import contextlib
import enum
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from codeact_harness.common import CancelScope, Latch, clock, io_loop, logger, off_loop, printable
from codeact_harness.errors import CodeActError
from codeact_harness.policy import Policy
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle, State
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.snapshot_taker import GaveWay, SnapshotTaker
from codeact_harness.sandbox.work import Work
from codeact_harness.session.source import GuestSource

# Before its lifetime ends, a guest must have time for one more step and then a snapshot.
_TIME_TO_SAVE = 60
_RETRY = 10
_SNAPSHOT_DELETED = "was parked, and its snapshot has been deleted from the host"


class _Next(enum.Enum):
    """What the watcher does after it has tried to give up a guest."""

    CHECK_AGAIN = enum.auto()
    KEEP_UNTIL_NEEDED = enum.auto()


@dataclass
class Parking:
    """Each guest has a task that watches it. Without a guest there is no task."""

    max_idle: float
    policy: Policy
    source: GuestSource
    lock: SandboxLock
    lifecycle: Lifecycle
    work: Work
    write_paths: WritePaths
    snapshots: SnapshotTaker

    is_attached: bool = False
    """An agent's call is using the sandbox, which is then not idle between two steps."""
    _longest_call: float = 0
    _last_used: float = -math.inf
    _next_use: Latch = field(default_factory=Latch)

    @property
    def is_old(self) -> bool:
        return self.lifecycle.can_park and clock.now() >= self._old_at()

    @property
    def time_until_old(self) -> float:
        return self._old_at() - clock.now() if self.lifecycle.can_park else math.inf

    def allow_for(self, seconds: float) -> None:
        """A step or a program with this timeout is about to begin."""
        self._longest_call = max(self._longest_call, seconds)

    def note_use(self) -> None:
        """Start the wait for `max_idle` again."""
        self._last_used = clock.now()
        next_use = self._next_use
        self._next_use = Latch()
        next_use.set()

    @contextlib.asynccontextmanager
    async def around_use(self) -> AsyncIterator[None]:
        """The sandbox's lock enters this around each step, transfer and snapshot."""
        self.note_use()
        await self._before_use()
        try:
            yield
        finally:
            self.note_use()

    def watch(self, life: CancelScope) -> None:
        self.note_use()  # However long the start took, the guest is not idle yet.
        io_loop.spawn(self._watch(life))

    async def _before_use(self) -> None:
        """Give up a guest that has died or grown old, and notice a snapshot that was deleted."""
        lifecycle = self.lifecycle
        if lifecycle.is_closed:
            return
        session = lifecycle.current
        if lifecycle.life.expired or (session and session.ended):
            await lifecycle.lose_guest(session)
        elif self.is_old:  # In a busy sandbox, the watcher may never get the lock.
            await self._renew()

        saved = self.work.snapshot
        if lifecycle.state is State.PARKED and saved and not await off_loop(saved.spool.is_intact):
            self.work.set_snapshot(None, self.work.version)
            loss = replace(await lifecycle.lose_guest(None), reason=_SNAPSHOT_DELETED)
            self.work.state_notes.add_loss(loss, loss.note)
            self.work.start_overs += 1

    async def _watch(self, life: CancelScope) -> None:
        while not life.stopped:
            wait = self._due_at() - clock.now()
            if wait > 0:
                await CancelScope(life, wait).wait()
                continue
            next_use = self._next_use
            what_next = await self.lock.hold_for_housekeeping(lambda: self._park_if_due(life))
            if what_next is _Next.CHECK_AGAIN:
                await CancelScope(life, min(_RETRY, self.max_idle)).wait()
            else:
                await self._keep_until_needed(life, next_use)

    def _due_at(self) -> float:
        is_busy = self.is_attached or self.lifecycle.programs
        idle_since = clock.now() if is_busy else self._last_used
        return min(idle_since + self.max_idle, self._old_at())

    def _old_at(self) -> float:
        longest_call = max(self.policy.timeout, self._longest_call)
        margin = min(self.policy.lifetime / 2, longest_call + _TIME_TO_SAVE)
        return self.lifecycle.life.deadline - margin

    async def _park_if_due(self, life: CancelScope) -> _Next:
        if life.stopped or clock.now() < self._due_at():
            return _Next.CHECK_AGAIN
        if self.is_old:
            await self._renew()
            return _Next.CHECK_AGAIN
        try:
            if await self._save(State.PARKING, gives_way=True) and await self._is_saved_whole():
                await self.lifecycle.give_up_guest()
        except GaveWay:
            return _Next.CHECK_AGAIN
        finally:
            self.lifecycle.end_saving()
        return _Next.CHECK_AGAIN if life.stopped else _Next.KEEP_UNTIL_NEEDED

    async def _renew(self) -> None:
        """Give up an old guest. The next use starts a new one, with a whole lifetime.

        What cannot be saved is lost now. But if nothing can be, the guest lives out its time.
        """
        try:
            if await self._save(State.RENEWING, gives_way=False):
                await self._give_up_anyway()
        finally:
            self.lifecycle.end_saving()

    async def _keep_until_needed(self, life: CancelScope, next_use: Latch) -> None:
        """Keep an idle guest until it is used, it is old, or a pool's caller wants its place."""
        session = self.lifecycle.current
        if session is None:
            return
        woken = Latch()
        next_use.add_done_callback(lambda _: woken.set())

        async def give_up() -> None:
            if not (next_use.done() or life.stopped):
                await self._give_up_to_pool()

        with self.source.offering(session, on_wanted=woken.set):
            is_woken = await CancelScope(life, self._old_at() - clock.now()).wait(woken)
            if is_woken and not next_use.done():
                await self.lock.hold_for_housekeeping(give_up)

    async def _give_up_to_pool(self) -> None:
        lifecycle = self.lifecycle
        try:
            if await self._save(State.PARKING, gives_way=False):
                await self._give_up_anyway()
            elif lifecycle.is_saving:
                await lifecycle.lose_guest(lifecycle.current)
        finally:
            lifecycle.end_saving()

    async def _give_up_anyway(self) -> None:
        """The next guest's notes will name what was left behind."""
        if self.lifecycle.current and self.lifecycle.is_used:
            with contextlib.suppress(CodeActError):
                await self.write_paths.check_before_parking()
        await self.lifecycle.give_up_guest()

    async def _save(self, state: State, *, gives_way: bool) -> bool:
        """Return whether the last snapshot is now of the guest's present state.

        It saves even if no step has run since the last time: a thread may have gone on.
        """
        lifecycle = self.lifecycle
        await lifecycle.await_start()
        if lifecycle.current is None:
            return True
        try:
            if not lifecycle.is_used:
                return lifecycle.begin_saving(state)
            await lifecycle.guest_for_step(CancelScope())
            if not lifecycle.begin_saving(state):
                return False
            await self.snapshots.take(CancelScope(), gives_way=gives_way)
        except CodeActError as error:
            if not lifecycle.is_closed:
                logger.warning("a sandbox's state was not saved: %s", printable(str(error)))
            return False
        return True

    async def _is_saved_whole(self) -> bool:
        session = self.lifecycle.current
        if not (session and self.lifecycle.is_used):
            return True
        if self.work.snapshot and self.work.snapshot.about.skipped:
            return False
        try:
            return not await self.write_paths.check_before_parking()
        except CodeActError:
            return bool(session.ended)  # Then there is nothing left to keep.
