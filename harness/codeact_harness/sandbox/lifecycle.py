"""A sandbox's guest: its start, its recovery, its parking, its loss and its end."""

import enum
import math
import os
from collections.abc import Callable

from codeact_harness.common import (
    CancelScope,
    Promise,
    io_loop,
    logger,
    printable,
    result_of,
    wait_for,
)
from codeact_harness.errors import SandboxClosedError
from codeact_harness.sandbox.guest_setup import Grants, GuestSetup
from codeact_harness.sandbox.losses import LOST_GUEST, Loss, outlived
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.snapshots.data import SnapshotData
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.sandbox.work import Work
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session

# How long `close` waits for a start, which may be building an image.
_START_GRACE = 5
_RESTARTED = "The sandbox was restarted, with its variables, settings and files."


class State(enum.Enum):
    EMPTY = "has no guest"
    PARKED = "has a snapshot, and no guest"
    STARTING = "is starting a guest"
    READY = "is ready"
    RECOVERING = "is recovering from a step"
    PARKING = "is saving an idle guest"
    RENEWING = "is saving an old guest"
    CLOSED = "was closed"
    EXPIRED = "reached its lifetime"


_WITHOUT_GUEST = (State.EMPTY, State.PARKED)
_SAVING = (State.PARKING, State.RENEWING)
_WITH_GUEST = (State.READY, State.RECOVERING, *_SAVING)
_ENDS = (State.CLOSED, State.EXPIRED)

# Each of these may also go to an end, from which there is no way back.
_NEXT = {
    State.EMPTY: (State.STARTING, *_WITHOUT_GUEST),
    State.PARKED: (State.STARTING, *_WITHOUT_GUEST),
    State.STARTING: (State.READY, *_WITHOUT_GUEST),
    State.READY: (State.RECOVERING, *_SAVING, *_WITHOUT_GUEST),
    State.RECOVERING: (State.READY, *_WITHOUT_GUEST),
    State.PARKING: (State.READY, *_WITHOUT_GUEST),
    State.RENEWING: (State.READY, *_WITHOUT_GUEST),
}


class Lifecycle:
    """Gives a sandbox one guest at a time, and moves only as `_NEXT` allows.

    A guest starts in a task of its own, so a caller who stops waiting leaves nothing half done.
    The last guest is gone before the next starts. The state changes only on the I/O loop. Hold the
    sandbox's lock for all that changes it, but for `close`.
    """

    def __init__(self, setup: GuestSetup, work: Work, *, can_park: bool) -> None:
        self.state = State.EMPTY
        self.can_park = can_park
        self.environment: Environment | None = None
        self.life = CancelScope()
        """Its deadline is the end of `Policy.lifetime`. A guest that is parked ends it."""
        self.on_new_life: Callable[[CancelScope], None] = lambda life: None
        """Called when the first guest of a life has started. Parking then starts to watch it."""
        self.restoration: Restoration | None = None
        """What the next guest is to start from."""
        self.is_used = False
        """The guest has been given a step, a program, a file or a snapshot."""
        self.programs: set[Program] = set()
        """Those that run in the guest. They need no lock, so they are noted here."""
        self._setup = setup
        self._work = work
        self._last_start: Promise[Session] | None = None
        self._session: Session | None = None
        self._reuses_guest = False
        self._process = os.getpid()

    @property
    def current(self) -> Session | None:
        """The guest, if there is one now. It may have ended since it was last used."""
        return self._session if self.state in _WITH_GUEST else None

    @property
    def is_closed(self) -> bool:
        has_expired = self.life.expired and not self.can_park
        return has_expired or self.state in _ENDS or not self.is_ours

    @property
    def is_ours(self) -> bool:
        """False in a fork of the process that made it, which must leave its guest alone."""
        return os.getpid() == self._process

    @property
    def is_saving(self) -> bool:
        """Whether the guest is being saved in order to be given up."""
        return self.state in _SAVING

    # Getting a guest.

    def start(self, grants: Grants | None = None) -> Promise[Session]:
        """Start a guest, unless there is one or one is on its way."""
        self.check_open()
        last = self._last_start
        if last and self.state not in _WITHOUT_GUEST:
            return last
        start: Promise[Session] = Promise()
        self._last_start = start
        self._move(State.STARTING)
        io_loop.spawn(self._start_and_end_in_time(start, grants))
        return start

    async def start_and_describe(self) -> tuple[Environment, Promise[Session]]:
        """Like `start`, but say what the guest will offer, if possible without waiting for it."""
        return await self._setup.expect(self.start)

    async def await_start(self) -> None:
        start = self._last_start
        if start:
            await wait_for(start)

    async def guest_for_step(self, scope: CancelScope) -> Session:
        """For a step or a snapshot. A guest that has ended is returned too, to report its loss."""
        self.check_open()
        session = self.current or await scope.result(self.start())
        self.is_used = True
        if self.state is State.RECOVERING:
            await session.await_recovery(scope)
            self._move(State.READY)
        return session

    async def live_guest(self, scope: CancelScope) -> Session:
        """For a file or a program. A guest that has ended is replaced, and a note says so."""
        session = await scope.result(self.start())
        if session.ended:
            await self.lose_guest(session)
            if not self.can_park:
                self._work.notes.add(LOST_GUEST)
            session = await scope.result(self.start())
        self.is_used = True
        return session

    def begin_recovery(self) -> None:
        self._move(State.RECOVERING)

    async def send_tools(self) -> None:
        if self.state not in (*_WITHOUT_GUEST, *_ENDS):
            await self._setup.assign(await result_of(self.start()), self.life)

    def start_from(self, restoration: Restoration | None) -> None:
        """Have the next start give that state, or a clean one. No start may be under way."""
        self._reuses_guest = bool(restoration and self.current and not self.is_used)
        self.restoration = restoration
        self._move_to_no_guest()

    # Giving it up.

    def begin_saving(self, state: State) -> bool:
        """Move to PARKING or RENEWING, unless a program runs. No program starts in those."""
        self._move(state)
        if self.programs:
            self._move(State.READY)
        return self.is_saving

    def end_saving(self) -> None:
        """Go back to READY, unless the guest has been given up."""
        if self.is_saving:
            self._move(State.READY)

    async def give_up_guest(self) -> None:
        """The next guest will have the last snapshot, if any, and a lifetime of its own."""
        await self.await_start()
        session = self.current
        if self.state in _ENDS:
            return
        self.restoration = self._work.roll_back()
        self._move_to_no_guest()
        last_life = self.life
        self.life = CancelScope()
        last_life.cancel()
        self._setup.renew_network_budget()
        if session:
            session.end("was parked")

    def loss_of(self, session: Session | None) -> Loss:
        """How the guest has ended, and what the sandbox would go on from."""
        saved: SnapshotData | None = self._work.snapshot
        return Loss(
            reason=(session and session.ended) or "lost its state",
            out_of_memory=bool(session and session.guest.out_of_memory),
            expired=self.life.expired,
            saved_step=saved.about.step if saved else None,
            is_closed=self.state is State.CLOSED,
        )

    async def lose_guest(self, session: Session | None) -> Loss:
        """Go on without the guest's state: from the last snapshot, if this sandbox can park."""
        loss = self.loss_of(session)
        if not self.can_park:
            self._work.inputs.roll_back()
            self._move_to_no_guest()
            return loss
        has_lost_changes = self._work.has_unsaved_changes
        if has_lost_changes:
            self._work.state_notes.add_loss(loss, loss.note)
            if session and session.is_loss_told:
                self._work.state_notes.loss_for_caller = None
        await self.give_up_guest()
        if self.restoration and has_lost_changes:
            self.restoration.is_continuation = False
        return loss

    async def close(self) -> None:
        """Return when the guest is gone."""
        has_expired = self.life.expired and not self.can_park
        self._move(State.EXPIRED if has_expired else State.CLOSED)
        self.life.cancel()
        start = self._last_start
        if start and await CancelScope(timeout=_START_GRACE).wait(start) and not start.exception():
            await start.result().close()

    # In the task that starts a guest.

    async def _start_and_end_in_time(self, start: Promise[Session], grants: Grants | None) -> None:
        """One life may have several guests, as after a crash. The first one's task stays."""
        life = self.life
        had_begun = life.deadline < math.inf
        await io_loop.fulfil(start, self._open(self._session, grants))
        has_begun = life.deadline < math.inf
        if has_begun and not had_begun:
            self.on_new_life(life)
            await self._end_with(life)

    async def _end_with(self, life: CancelScope) -> None:
        await life.wait()
        if life.cancelled:
            return
        if not self.can_park:
            await self.close()
            return
        session = self.current if self.life is life else None
        if session:
            session.end("reached its lifetime")

    async def _open(self, last: Session | None, grants: Grants | None) -> Session:
        session = None
        try:
            session = await self._reuse(last) or await self._replace(last, grants)
            if self.restoration:
                self.restoration.begin()
                while not await self._setup.restore(session, self.restoration, self.life):
                    session = await self._replace(session, grants)
                self._finish_restoring(self.restoration)
            self.environment = self._setup.describe(session)
            self._session = session
            self._move(State.READY)
            self._check_start_is_wanted()
            return session
        except BaseException as error:
            logger.debug("sandbox %s got no guest: %s", self._id, printable(repr(error)))
            if session:
                await session.close()
            self._last_start = None
            self._session = None
            self._move_to_no_guest()
            self._check_start_is_wanted()
            raise

    async def _reuse(self, last: Session | None) -> Session | None:
        """A guest that has run nothing can be given a snapshot."""
        may_reuse = self._reuses_guest
        self._reuses_guest = False
        if not (last and may_reuse) or last.ended:
            return None
        await self._setup.assign(last, self.life)
        return last

    async def _replace(self, last: Session | None, grants: Grants | None) -> Session:
        if last:
            await last.close()
        self.is_used = False
        return await self._setup.open(grants, self.life)

    def _finish_restoring(self, restoration: Restoration) -> None:
        self.is_used = True
        self.restoration = None
        if restoration.is_continuation:
            self._work.state_notes.add_for_model(_RESTARTED)
        for note in restoration.notes:
            self._work.state_notes.add(note)

    # The table.

    @property
    def _id(self) -> str:
        return self._setup.identity.id

    def _move_to_no_guest(self) -> None:
        self._move(State.PARKED if self.restoration else State.EMPTY)

    def _move(self, to: State) -> None:
        if self.state in _ENDS:
            return
        assert to in _ENDS or to in _NEXT[self.state], (self.state, to)
        self.state = to
        logger.debug("sandbox %s %s", self._id, to.value)

    def check_open(self) -> None:
        if self.state is State.CLOSED:
            raise SandboxClosedError("The sandbox is closed. Make a new one.")
        if not self.can_park:
            self._check_lifetime()

    def _check_start_is_wanted(self) -> None:
        self.check_open()
        self._check_lifetime()

    def _check_lifetime(self) -> None:
        if self.life.expired:
            raise SandboxClosedError(
                f"Nothing more can run: {outlived(self._setup.policy)}. Make a new one, or raise "
                "Policy.lifetime."
            )
