"""A conversation's sandbox, which outlives its guests."""

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from codeact_harness.audit import AuditTarget
from codeact_harness.common import CancelScope, clock, logger, printable, spawn
from codeact_harness.errors import CodeActError, ConfigError
from codeact_harness.policy import Policy
from codeact_harness.results import StepResult
from codeact_harness.sandbox.lifecycle import GuestLifecycle, State
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.sandbox import Sandbox
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.sandbox.snapshots.snapshot import Snapshot
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.steps.outcome import FROM_SNAPSHOT, LOST_GUEST
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.tools.toolbox import Toolbox, Tools

# Before its lifetime ends, a guest must have time for one more step and then a snapshot.
_TIME_TO_SAVE = 60
_RETRY = 10
# A save that follows a call at once takes that call's snapshot.
_FRESH = 1
_STARTED_OVER = "The sandbox was given another state, so earlier variables and files may be gone."
_RESTARTED = (
    "The sandbox was restarted, with its variables and files. Threads, subprocesses, changes to "
    "os.environ and settings inside libraries are gone."
)


class LastingSandbox(Sandbox):
    """It gives up a guest that is idle or old, and goes on in a new one from a snapshot.

    Each guest has a thread that watches it. Without a guest there is no thread.
    """

    def __init__(
        self,
        source: GuestSource,
        tools: Tools,
        policy: Policy,
        audit: AuditTarget | None,
        snapshot: Snapshot | None,
        hints: Sequence[Any],
        max_idle: float,
    ) -> None:
        self._hints, self._max_idle = hints, max_idle
        self._longest_call = policy.timeout
        self._restoration: Restoration | None = None
        self._news = [_RESTARTED] * bool(snapshot)
        self.has_started_over = False
        """Its user has called `reset` or `restore`, so the inputs may be gone."""
        self._is_lent = self._is_changed = self._is_closed = self._is_parking = False
        self._last_used, self._saved_at = clock.now(), -math.inf
        self._watched: GuestLifecycle | None = None
        self._replacing = threading.Lock()
        super().__init__(source, tools=tools, policy=policy, audit=audit, snapshot=snapshot)
        self._own_toolbox, self._turns.around = self._toolbox, self._in_use

    def set_tools(self, tools: Tools | None) -> None:
        raise ConfigError("A conversation has its agent's tools. Resume it with another agent.")

    def close(self) -> None:
        with self._replacing:
            self._is_closed = True
        super().close()
        self._saved = self._restoration = self._lifecycle.restoration = None

    def lend(
        self, toolbox: Toolbox, inputs: Inputs, scope: CancelScope
    ) -> tuple[Environment, Future[Any], list[str]]:
        """Serve a call, until `take_back`. Say what has become of the state since the last one."""

        def lend() -> tuple[Environment, Future[Any], list[str]]:
            self._save_changes()
            self._is_lent, self._toolbox, self._turns.loop = True, toolbox, scope.loop
            self._keep(inputs)
            if self._lifecycle.current or self._lifecycle.restoration:
                scope.result(started := self._lifecycle.start())
                environment = self.environment
            else:
                environment, started = scope.call(self._expect)
            self._news += self._restoration.notes if self._restoration else ()
            self._restoration = None
            return environment, started, list(dict.fromkeys(self._news))

        return self._turns.take(lend, scope)

    def take_back(self, inputs: Inputs, *, was_told: bool = True) -> list[str]:
        """Set the inputs that no step has, and save the state. Return those that cannot be set."""

        def take_back() -> None:
            self._toolbox = self._own_toolbox
            if was_told:
                self._news, self._restoration = [], self._lifecycle.restoration
            self._keep(inputs)
            try:
                if inputs.missing:
                    self._set_inputs()
                self._save_changes()
            finally:
                self._keep(Inputs({}))
                self._is_lent = False

        with contextlib.suppress(CodeActError):  # the next call will meet it, and say so
            self._turns.take(take_back, CancelScope())
        return inputs.missing

    def release_loop(self) -> None:
        self._turns.loop = None

    @property
    def variables(self) -> Mapping[str, str]:
        """What each held when the state was last saved."""
        return self._saved._about.variables if self._saved else {}

    def last_state(self, scope: CancelScope) -> Snapshot | None:
        """It starts no guest to say that there is none."""

        def last_state() -> Snapshot | None:
            is_fresh = (
                not (self._is_changed or self._programs) and clock.now() < self._saved_at + _FRESH
            )
            return self._save(scope) if self._lifecycle.is_used and not is_fresh else self._saved

        return self._turns.take(last_state, scope, shield=True)

    def _set_inputs(self) -> None:
        """With a step of no code, whose notes wait for one that somebody reads."""
        waiting = self._lifecycle.notes.take()
        result = self._step(Step("", self.policy, CancelScope()), None)
        for note in (*waiting, *(result.notes if result.ran or result.state != "kept" else ())):
            self._lifecycle.notes.add(note, is_list=True)
        if (names := ", ".join(self._inputs.missing)) and not self._is_closed:
            why = printable(result.error.message[:300]) if result.error else result.status
            self._news.append(note := f"These inputs could not be set ({why}): {names}.")
            logger.warning("%s Give them again.", note)

    def _keep(self, inputs: Inputs) -> None:
        """What earlier values left on the host must last as their stand-ins do."""
        if inputs.kept is not (kept := self._inputs.kept):
            kept.extend(inputs.kept)
        inputs.kept, self._inputs = kept, inputs

    def _start_from(self, snapshot: Snapshot | None) -> Restoration | None:
        self._news += self._restoration.notes if self._restoration and not self._is_lent else ()
        self._restoration = super()._start_from(snapshot)
        self._saved, self._is_changed = snapshot, False
        return self._restoration

    def _start_over(self, snapshot: Snapshot | None, scope: CancelScope) -> dict[str, str]:
        self._news, self._restoration, self.has_started_over = [_STARTED_OVER], None, True
        return super()._start_over(snapshot, scope)

    def _save(self, scope: CancelScope, *, for_fork: bool = False) -> Snapshot:
        if for_fork:
            return super()._save(scope, for_fork=True)
        self._saved, self._is_changed = super()._save(scope), False
        self._saved_at = clock.now()
        return self._saved

    def _save_changes(self) -> None:
        try:
            if self._is_changed:
                self._save(CancelScope())
        except CodeActError as error:
            if self._lifecycle.state is not State.CLOSED:
                logger.warning("a conversation's state was not saved: %s", printable(str(error)))

    def _put(self, *arguments: Any) -> None:
        super()._put(*arguments)
        self._is_changed = True

    def _allow_for(self, seconds: float) -> None:
        self._longest_call = max(self._longest_call, seconds)

    def _admit(self, program: Program) -> tuple[GuestLifecycle, Session]:
        """An old guest is replaced once its programs have ended, so no more may join them."""
        lifecycle = self._lifecycle
        if clock.now() >= self._old_at(lifecycle) and not self._turns.is_inside:
            for other in lifecycle.programs.copy():
                program.scope.wait(other.concluded)
        return super()._admit(program)

    def _may_go_ahead(self, session: Session) -> bool:
        """Only in a turn is a guest that has ended or is old replaced."""
        is_old = clock.now() >= self._old_at(self._lifecycle)
        return not (self._is_parking or is_old or session.ended)

    def _dismiss(self, lifecycle: GuestLifecycle, program: Program) -> None:
        self._is_changed, self._last_used = True, clock.now()
        super()._dismiss(lifecycle, program)

    def _settle(self, step: Step, session: Session | None, is_read: bool) -> StepResult:
        result = super()._settle(step, session, is_read)
        self._is_changed = True
        if step.facts.needs_snapshot:
            self._replace_guest()
        return result

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        lifecycle = self._lifecycle
        if lifecycle.life.expired or ((session := lifecycle.current) and session.ended):
            lost = FROM_SNAPSHOT.format(self._saved._about.step) if self._saved else LOST_GUEST
            self._replace_guest(lost if self._is_changed else _RESTARTED)
        elif clock.now() >= self._old_at(lifecycle):  # the watcher may never get a turn
            self._park(lifecycle)
        try:
            yield
        finally:
            self._last_used, lifecycle = clock.now(), self._lifecycle
            is_empty = lifecycle.state is State.EMPTY and not self._is_lent
            if not is_empty and self._watched is not lifecycle:
                self._watched = lifecycle
                spawn("idle", lambda: self._watch(lifecycle))

    def _replace_guest(self, note: str = "") -> None:
        """The next starts when it is needed, with a lifetime of its own."""
        with self._replacing:
            if self._is_closed or self._lifecycle.state is State.CLOSED:
                return
            old, _ = self._lifecycle, self._finalizer.detach()
            self._make_lifecycle()
            self._lifecycle.notes, self._lifecycle.environment = old.notes, old.environment
            self._inputs.roll_back(self._saved._about.step if self._saved else 0)
            self._start_from(self._saved)
        old.close(at_once=True)
        if note and (self._is_lent or note != _RESTARTED):
            old.notes.add(note)
        if note and not self._is_lent and note not in self._news:
            self._news.append(note)

    def _watch(self, lifecycle: GuestLifecycle) -> None:
        lifecycle.await_start()
        while not lifecycle.life.stopped:
            if (wait := self._due(lifecycle) - clock.now()) > 0:
                CancelScope(lifecycle.life, wait).wait()
                continue
            self._turns.take(lambda: self._park(lifecycle), CancelScope())
            CancelScope(lifecycle.life, _RETRY if self._is_changed else 0).wait()

    def _due(self, lifecycle: GuestLifecycle) -> float:
        is_busy = self._is_lent or lifecycle.programs
        idle = (clock.now() if is_busy else self._last_used) + self._max_idle
        return min(idle, self._old_at(lifecycle))

    def _old_at(self, lifecycle: GuestLifecycle) -> float:
        margin = min(self.policy.lifetime / 2, self._longest_call + _TIME_TO_SAVE)
        return lifecycle.life.deadline - margin

    def _park(self, lifecycle: GuestLifecycle) -> None:
        """A state that cannot be saved keeps its guest, for as long as that may live."""
        if lifecycle is not self._lifecycle or clock.now() < self._due(lifecycle):
            return
        self._is_parking = True  # from now on, a program waits for its turn
        try:
            # Something in the background may have gone on since the last snapshot.
            self._is_changed = lifecycle.is_used and lifecycle.current is not None
            if not lifecycle.programs:
                self._save_changes()
            if lifecycle is self._lifecycle and not self._is_changed:
                self._replace_guest(_RESTARTED if self._saved else "")
        finally:
            self._is_parking = False
