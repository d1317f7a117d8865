"""Puts a sandbox together from its parts.

Users get a `Sandbox`, which delegates to these parts. Our agents use them directly, since they have
scopes of their own to pass.
"""

import asyncio
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from codeact_harness.audit import Audit, AuditTarget, as_sink
from codeact_harness.common import (
    CancelScope,
    Promise,
    io_loop,
    off_loop,
    on_io_loop,
    result_of,
    running_loop,
    wait_for,
)
from codeact_harness.common.loops import check_real_threads
from codeact_harness.identity import Identity
from codeact_harness.policy import Policy
from codeact_harness.results import SandboxStatus, Stats
from codeact_harness.sandbox.file_access import FileAccess
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.guest_setup import GuestSetup
from codeact_harness.sandbox.lifecycle import Lifecycle, State
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.parking import Parking
from codeact_harness.sandbox.program_runner import ProgramRunner
from codeact_harness.sandbox.snapshot_taker import SnapshotTaker
from codeact_harness.sandbox.snapshots.data import SnapshotData
from codeact_harness.sandbox.step_runner import StepRunner
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.work import Work
from codeact_harness.session.environment import Environment
from codeact_harness.session.session import Session
from codeact_harness.session.source import GuestSource
from codeact_harness.skills import Skills
from codeact_harness.tools.catalog import Catalog
from codeact_harness.tools.toolbox import Toolbox

_WAIT_WHEN_COLLECTED = 3

_STATUSES: dict[State, SandboxStatus] = {
    State.EMPTY: "empty",
    State.PARKED: "parked",
    State.STARTING: "starting",
}


class SandboxCore:
    """Makes the parts, and has the few operations that span several of them.

    When the last reference to it goes, its guest is destroyed. So no part may refer back to it.
    Any thread or loop may call its methods, which take their work to the I/O loop.

    Args:
        max_idle: With one, which may be infinite, the sandbox can park.
        hints: Type hints whose classes a restored value may regain.
        skills: Those that the policy and the toolbox have been given.
    """

    def __init__(
        self,
        source: GuestSource,
        policy: Policy,
        toolbox: Toolbox,
        *,
        audit: AuditTarget | None = None,
        identity: Identity | None = None,
        max_idle: float | None = None,
        snapshot: SnapshotData | None = None,
        inputs: Inputs | None = None,
        hints: Sequence[Any] = (),
        is_fork: bool = False,
        skills: Skills | None = None,
    ) -> None:
        check_real_threads()
        toolbox.tools.check_lifetime(policy.lifetime)
        self.source = source
        self.policy = policy
        self.toolbox = toolbox
        self.identity = identity or Identity.new()
        self.max_idle = max_idle
        self.skills = skills or Skills()
        self.skills.note_use()
        self._sink = as_sink(audit)
        can_park = max_idle is not None

        self.lock = SandboxLock()
        self.audit = Audit(self._sink, policy, self.identity, self.lock.inside)
        self.work = Work(inputs or Inputs({}), toolbox, hints)
        self.write_paths = WritePaths(
            policy, self.audit, self.work.notes, is_fork=is_fork, can_park=can_park
        )
        setup = GuestSetup(
            source, policy, self.identity, toolbox, self.audit, self.work.notes, self.write_paths
        )
        self.setup = setup
        self.lifecycle = Lifecycle(setup, self.work, can_park=can_park)

        self.under_way: set[Operation[Any]] = set()
        """The steps, programs and snapshots that have begun and not ended."""
        shared = (self.lock, self.lifecycle, self.work, self.write_paths)
        self.files = FileAccess(policy, self.audit, *shared)
        self.snapshots = SnapshotTaker(*shared, self.audit, self.under_way)
        self.parking = Parking(max_idle or math.inf, policy, source, *shared, self.snapshots)
        self.steps = StepRunner(policy, toolbox, self.audit, *shared, self.parking, self.under_way)
        self.programs = ProgramRunner(
            policy, self.audit, *shared, self.parking, self.steps, self.under_way
        )
        if can_park:
            self.lock.around_use = self.parking.around_use
            self.lifecycle.on_new_life = self.parking.watch

        self.close_in_background = functools.partial(_start_closing, self.under_way, *shared)
        self._finalizer = weakref.finalize(self, _close_forgotten, self.close_in_background)
        if snapshot:
            self.snapshots.start_from(snapshot)

    @property
    def status(self) -> SandboxStatus:
        if self.lifecycle.is_closed:
            return "closed"
        session = self.lifecycle.current
        if session:
            return "lost" if session.ended else "running"
        return _STATUSES.get(self.lifecycle.state, "running")

    async def start(self, scope: CancelScope) -> None:
        await self.lock.hold(lambda: scope.result(self.lifecycle.start()), scope)

    def start_in_background(self) -> Promise[Session]:
        async def start() -> Session:
            return await result_of(lifecycle.start())

        lifecycle = self.lifecycle
        return io_loop.start(start())

    async def start_and_describe(self, scope: CancelScope) -> tuple[Environment, Promise[Session]]:
        """Say what the guest will offer, if possible without waiting for it."""
        scope.check()
        return await scope.result(io_loop.start(self.lifecycle.start_and_describe()))

    async def stats(self) -> Stats:
        session = None if self.lifecycle.is_closed else self.lifecycle.current
        return await on_io_loop(session.stats()) if session else Stats()

    def interrupt(self) -> None:
        for operation in self.under_way.copy():
            operation.scope.cancel()

    async def set_tools(self, tools: Catalog) -> None:
        async def replace() -> None:
            self.toolbox.tools = self.skills.added_to_tools(tools)
            await self.lifecycle.send_tools()

        tools.check_lifetime(self.policy.lifetime)
        await self.lock.hold(replace, CancelScope())

    def attach(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """An agent's call begins. Until `detach`, the pauses between its steps are not idling."""
        self.parking.is_attached = True
        self.parking.note_use()
        self.lock.agent_loop = loop

    def detach(self) -> None:
        self.lock.agent_loop = None
        self.parking.note_use()
        self.parking.is_attached = False

    async def undo(self) -> dict[str, str]:
        async def undo() -> dict[str, str]:
            await self.lifecycle.await_start()
            left = await off_loop(self.write_paths.undo_log.undo)
            if not self.lifecycle.is_closed:
                await self.write_paths.copy_in_after_undo(
                    self.lifecycle.current, self.lifecycle.life
                )
            return left

        return await self.lock.hold(undo, CancelScope())

    async def snapshot(self, scope: CancelScope, *, for_fork: bool = False) -> SnapshotData:
        async def take() -> SnapshotData:
            self.lifecycle.check_open()
            self.work.state_notes.raise_loss_once()
            return await self.snapshots.take(scope, for_fork=for_fork)

        return await self.lock.hold(take, scope)

    async def start_over(self, snapshot: SnapshotData | None, scope: CancelScope) -> dict[str, str]:
        return await self.lock.hold(lambda: self.snapshots.start_over(snapshot, scope), scope)

    async def fork(self, scope: CancelScope) -> "SandboxCore":
        snapshot = await self.snapshot(scope, for_fork=True)
        toolbox = Toolbox(self.toolbox.tools)
        toolbox.answer_names = self.toolbox.answer_names
        toolbox.has_final_answer = self.toolbox.has_final_answer
        fork = SandboxCore(
            self.source,
            self.policy,
            toolbox,
            audit=self._sink,
            identity=Identity.new(self.identity.labels),
            max_idle=self.max_idle,
            hints=self.work.hints,
            is_fork=True,
            skills=self.skills,
        )
        restoration = fork.snapshots.start_from(snapshot)
        assert restoration
        restoration.reseeds = True
        try:
            await scope.result(fork.start_in_background())
        except BaseException:
            fork.close_in_background()
            raise
        return fork

    def start_closing(self) -> Promise[None] | None:
        closing = self.close_in_background()
        self._finalizer.detach()
        return closing

    async def close(self) -> None:
        closing = self.start_closing()
        if closing:
            await result_of(closing)


def _close_forgotten(start_closing: Callable[[], Promise[None] | None]) -> None:
    """The collector may run anywhere, even under a lock that closing needs. So it waits little."""
    closing = start_closing()
    if closing and not running_loop():
        closing.block(_WAIT_WHEN_COLLECTED)


def _start_closing(
    under_way: set[Operation[Any]],
    lock: SandboxLock,
    lifecycle: Lifecycle,
    work: Work,
    write_paths: WritePaths,
) -> Promise[None] | None:
    """It also runs when a sandbox is collected, and when the program exits."""
    if not lifecycle.is_ours:
        return None
    # A tool or a callback would be waiting for its own step.
    may_wait = not (lock.is_inside or lifecycle.is_closed)

    async def close() -> None:
        if write_paths.has_any and may_wait:
            await _await_files_of_cancelled(under_way.copy())
        await lifecycle.close()
        if write_paths.has_any or work.snapshot or lifecycle.restoration:
            await off_loop(let_go_of_files)

    def let_go_of_files() -> None:
        write_paths.undo_log.close()
        # So that the snapshot's files go now, and not with the last reference to the sandbox.
        work.snapshot = None
        lifecycle.restoration = None

    return io_loop.clean_up(close())


async def _await_files_of_cancelled(operations: set[Operation[Any]]) -> None:
    """Their callers have left, so nobody else waits for their changes to be saved."""
    for operation in operations:
        if operation.caller_scope.cancelled and operation.facts.sent:
            await wait_for(operation.concluded)
