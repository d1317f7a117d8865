"""A sandbox's guest: its start, its recovery, its replacement and its end."""

import dataclasses
import enum
import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, clock, fulfil, logger, printable, spawn
from codeact_harness.errors import SandboxClosedError
from codeact_harness.notes import Notes
from codeact_harness.policy import PathGrant, Policy, survey
from codeact_harness.sandbox.files.undo import UndoLog
from codeact_harness.sandbox.files.write_back import WriteBack
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.sandbox.steps.outcome import Loss, StepFacts, outlived
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.session.environment import Environment, left_out_of
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.session.tunnels import Tunnels
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto.v1.executor_pb2 import Assignment, HostMessage, ToolStub

if TYPE_CHECKING:
    from codeact_harness.egress.gate import Gate
    from codeact_harness.sandbox.programs.program import Program

# The host's clock decides. The guest's own is for when the host is frozen.
_LIFETIME_MARGIN = 2
# How long `close` waits for a start, which may be building an image.
_START_GRACE = 5
_FORKED = "This is a fork, so its changes here stay in it and are not saved for the user: {}."
_NOT_SAVED = "Its changes to write_paths were not saved, since the guest was replaced meanwhile."
_MADE_ANEW = (
    "In the write paths, only what was saved for the user is back. Files that the policy excludes "
    "are gone, as are any commits, branches and stashes that were made here."
)
_UNDONE = "The restored values' own code changed the write paths, and that was undone."
_TAKEN_BACK = "The user has undone all changes to the write paths."


class State(enum.Enum):
    EMPTY = "has no guest"
    STARTING = "is starting a guest"
    READY = "is ready"
    RECOVERING = "is recovering from a step"
    CLOSED = "was closed"
    EXPIRED = "reached its lifetime"


_ENDS = State.CLOSED, State.EXPIRED
_NEXT = {
    State.EMPTY: (State.STARTING, *_ENDS),
    State.STARTING: (State.READY, State.EMPTY, *_ENDS),
    State.READY: (State.RECOVERING, State.EMPTY, *_ENDS),
    State.RECOVERING: (State.READY, State.EMPTY, *_ENDS),
}


class GuestLifecycle:
    """Gives a sandbox one guest at a time, and moves only as `_NEXT` allows.

    A guest starts on a thread of its own, so a caller who stops waiting leaves nothing half done.
    The last guest is gone before the next starts. Only `close` and `current` need no turn.
    """

    def __init__(
        self, source: GuestSource, policy: Policy, toolbox: Toolbox, audit: Audit, undo: UndoLog
    ) -> None:
        self.state = State.EMPTY
        self.environment: Environment | None = None
        self.notes = Notes()
        self.step: Step | None = None
        self.programs: set[Program] = set()
        self.restoration: Restoration | None = None
        """What the next guest is to start from."""
        self.is_fork = False
        self.is_used = False
        """The guest has been given a step, a file or a snapshot."""
        self._keeps_guest = False
        self._undo = undo
        self._source, self._policy, self._toolbox, self._audit = source, policy, toolbox, audit
        self._guest: Future[Session] | None = None
        self.life = CancelScope()  # it gets its deadline with the first guest
        self._gate: Gate | None = None
        self._process = os.getpid()
        self._lock = threading.RLock()

    @property
    def current(self) -> Session | None:
        """It may have ended since the last step, which has yet to be told."""
        guest, state = self._guest, self.state
        return guest.result() if guest and state in (State.READY, State.RECOVERING) else None

    @property
    def is_open(self) -> bool:
        return not self.life.stopped and os.getpid() == self._process

    def start(self, grants: Sequence[PathGrant] | None = None) -> Future[Session]:
        self._check_open()
        with self._lock:
            last = self._guest
            if last and self.state is not State.EMPTY:
                return last
            guest = self._guest = Future()
            self._move(State.STARTING)
            try:
                spawn("guest", lambda: self._own(guest, last, grants))
            except RuntimeError:  # no thread can be had
                self._guest = last
                self._move(State.EMPTY)
                raise
            return guest

    def expect(self) -> tuple[Environment, Future[Session]]:
        grants = self._survey()
        return self._source.expect(self._policy, grants, lambda: self.start(grants))

    def recovered(self, scope: CancelScope) -> Session:
        self._check_open()
        session = self.current or scope.result(self.start())
        self.is_used = True
        if self.state is State.RECOVERING:
            session.await_recovery(scope)
            self._move(State.READY)
        return session

    def after_step(self, session: Session, facts: StepFacts) -> Loss | None:
        disturbed = facts.sent and bool(facts.stopped_by or facts.died)
        starved = bool(facts.finished and facts.finished.out_of_memory)
        self._write_back.save_changes(
            after_stop=disturbed or starved,
            has_failed=bool(facts.finished and facts.finished.HasField("error")),
            is_unchanged=facts.files_unchanged,
        )
        if session.ended:
            self.discard()
            return Loss(session.ended, session.guest.out_of_memory, self.state is State.EXPIRED)
        if disturbed:
            self._move(State.RECOVERING)
        return None

    def save_changes(self, session: Session, *, has_failed: bool = False) -> None:
        if session is self._write_back.session:
            self._write_back.save_changes(has_failed=has_failed)
        else:
            self.notes.add(_NOT_SAVED, is_event=True)

    def undo(self) -> dict[str, str]:
        """Take back the changes to the write paths. Return the host's files that stay, and why."""
        self.await_start()
        left = self._undo.undo()
        session = self.current
        if self._policy.write_paths and self.is_open:
            self.notes.add(_TAKEN_BACK)
            if session and not session.ended:
                self._write_back.copy_again(self._survey(), self.life)
        return left

    def discard(self) -> None:
        if self.current:
            self._move(State.EMPTY)

    def await_start(self) -> None:
        if guest := self._guest:
            CancelScope().wait(guest)

    def start_from(self, restoration: Restoration | None) -> None:
        """The next start gives that state, or a clean one. A guest that is unused can be kept."""
        self.await_start()
        self._keeps_guest = bool(restoration and self.current) and not self.is_used
        self.restoration = restoration
        self.discard()

    def send_tools(self) -> None:
        if self.state not in (State.EMPTY, *_ENDS):
            self._assign(self.start().result())

    def close(self, *, at_once: bool = False) -> None:
        if os.getpid() != self._process:
            return  # a forked child must leave its parent's guest alone
        may_save = self._policy.write_paths and not at_once
        try:
            for work in [self.step, *self.programs.copy()] if may_save else ():
                if work and work.caller.cancelled and work.facts.sent:
                    CancelScope().wait(work.concluded)  # nobody else waits for its files
        finally:
            self._move(State.EXPIRED if self.life.expired else State.CLOSED)
            self.life.cancel()
            guest = self._guest
            if guest and CancelScope(timeout=_START_GRACE).wait(guest) and not guest.exception():
                guest.result().close()

    def _own(
        self,
        guest: Future[Session],
        last: Future[Session] | None,
        grants: Sequence[PathGrant] | None,
    ) -> None:
        """The first guest's thread stays, to keep the lifetime."""
        is_first = self.life.deadline == math.inf
        fulfil(guest, lambda: self._open(last, grants))
        if is_first and self.life.deadline < math.inf and not self.life.wait():
            self.close(at_once=True)

    def _open(self, last: Future[Session] | None, grants: Sequence[PathGrant] | None) -> Session:
        session, avoided = None, list[str]()
        try:
            keeps, self._keeps_guest = self._keeps_guest, False
            if last and keeps and not last.result().ended:
                self._assign(session := last.result())
            else:
                session = self._replace(last.result() if last else None, grants)
            while not self._restore(session, avoided):
                session = self._replace(session, grants)
            self.environment = session.environment
            if self.is_fork and self._policy.write_paths:
                self.notes.add(note := _FORKED.format(", ".join(self._policy.write_paths)))
                limits = (*session.environment.limits, note)
                self.environment = dataclasses.replace(session.environment, limits=limits)
            self._move(State.READY)
            self._check_open()
            return session
        except BaseException as error:
            logger.debug("sandbox %s got no guest: %s", self._audit.sandbox, printable(repr(error)))
            if session:
                session.close()
            with self._lock:
                self._guest = None
                self._move(State.EMPTY)
            self._check_open()
            raise

    def _replace(self, last: Session | None, grants: Sequence[PathGrant] | None) -> Session:
        if last:
            last.close()
        policy, self.is_used = self._policy, False
        grants, tunnels = self._survey() if grants is None else grants, self._tunnels()
        session = self._source.open_session(policy, grants, self.life)
        try:
            session.tunnels = tunnels
            self.life.deadline = min(self.life.deadline, clock.now() + policy.lifetime)
            self._assign(session)
            self._write_back = WriteBack(session, self._audit, self.notes, self._undo, self.is_fork)
            self._write_back.copy_in(self.life)
            for note in left_out_of(grants):
                self.notes.add(note, is_list=True)
        except BaseException:
            session.close()
            raise
        return session

    def _restore(self, session: Session, avoided: list[str]) -> bool:
        if not (restoration := self.restoration):
            return True
        self.is_used = True
        if not restoration.try_in(session, self.life, self.is_fork, avoided):
            return False
        if self._write_back.discard_changes(self.life):
            restoration.notes.append(_UNDONE)
        if not self.is_fork and self._write_back.leaves_out_paths:
            restoration.notes.append(_MADE_ANEW)
        for note in restoration.notes:
            self.notes.add(note, is_list=True)
        size, skipped = restoration.snapshot.size, len(restoration.skipped)
        self._audit.record("snapshot", action="restore", size=size, skipped=skipped)
        self.restoration = None
        return True

    def _survey(self) -> list[PathGrant]:
        return survey(self._policy, self._undo.has_written)

    def _move(self, to: State) -> None:
        with self._lock:
            if self.state not in _ENDS:
                assert to in _NEXT[self.state], (self.state, to)
                self.state = to
                logger.debug("sandbox %s %s", self._audit.sandbox, to.value)

    def _tunnels(self) -> Tunnels | None:
        if not self._policy.allow_hosts:
            return None
        from codeact_harness.egress.gate import Gate
        from codeact_harness.egress.proxy import ProxyConnection

        gate = self._gate = self._gate or Gate(self._policy, self._audit, self.notes)
        return Tunnels(self._policy.max_connections, lambda t: ProxyConnection(gate, t).serve())

    def _assign(self, session: Session) -> None:
        seconds = max(0, self.life.remaining)
        assignment = Assignment(
            lifetime_ms=round((seconds + _LIFETIME_MARGIN) * 1000),
            tools=[
                *self._toolbox.tools.for_guest,
                *(ToolStub(name=name, answers=True) for name in self._toolbox.answer_names),
            ],
            authorities=self._gate.guest_authorities if self._gate else b"",
        )
        session.send_now([HostMessage(assignment=assignment)])

    def _check_open(self) -> None:
        if self.state is State.CLOSED:
            raise SandboxClosedError("The sandbox is closed. Make a new one.")
        if self.life.expired:
            raise SandboxClosedError(
                f"Nothing more can run: {outlived(self._policy)}. Make a new one, or raise "
                "Policy.lifetime."
            )
        if os.getpid() != self._process:
            raise SandboxClosedError("The sandbox belongs to another process. Make a new one here.")
