"""Takes each program through a sandbox. Programs run beside each other, and beside a step."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

from codeact_harness.audit import Audit
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    Promise,
    Slots,
    compute,
    io_loop,
    is_blocking,
    result_of,
    wait_for,
)
from codeact_harness.errors import ConfigError
from codeact_harness.policy import Policy
from codeact_harness.results import ExecResult
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.output import OnBytes
from codeact_harness.sandbox.parking import Parking
from codeact_harness.sandbox.programs.outcome import outcome
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.programs.request import command_text
from codeact_harness.sandbox.programs.stdin import Stdin, StdinSource
from codeact_harness.sandbox.step_runner import StepRunner
from codeact_harness.sandbox.work import Work
from codeact_harness.session.session import Session
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import StartProgram


@dataclass
class ProgramRunner:
    """A program needs the sandbox's lock only to start a guest and to save its files.

    `run` is on the caller's side. The rest is on the I/O loop.
    """

    policy: Policy
    audit: Audit
    lock: SandboxLock
    lifecycle: Lifecycle
    work: Work
    write_paths: WritePaths
    parking: Parking
    steps: StepRunner
    under_way: set[Operation[Any]]
    """It has the programs that run, and those that wait for a slot."""

    def __post_init__(self) -> None:
        self._slots = Slots(self.policy.max_programs)
        self._background_slots = Slots(self.policy.max_programs)

    async def run(
        self,
        request: StartProgram,
        source: StdinSource | None,
        scope: CancelScope,
        on_bytes: OnBytes | None,
    ) -> ExecResult:
        self.lock.check_caller()
        self.parking.allow_for(request.timeout_ms / 1000)
        limit = self.policy.max_transfer
        stdin = await compute(lambda: Stdin(source, limit)) if source is not None else Stdin(b"", 0)
        program = Program(request, stdin, scope)
        job = None
        try:
            job = io_loop.start(self._carry_out(program))
            if on_bytes:
                await program.facts.output.forward(on_bytes, job)
            return await result_of(job)
        except BaseException:
            scope.cancel()
            if job and is_blocking():
                await wait_for(job)  # So that the caller finds the program stopped.
            raise

    def start(self, program: Program) -> Promise[ExecResult]:
        """For one that runs in the background."""
        return io_loop.start(self._carry_out(program))

    async def _carry_out(self, program: Program) -> ExecResult:
        with contextlib.ExitStack() as stack:
            stack.callback(program.concluded.set)
            stack.callback(program.stdin.close)
            if not program.is_in_background:
                self.under_way.add(program)
                stack.callback(self.under_way.discard, program)
            slot = stack.enter_context(contextlib.ExitStack())
            try:
                slots = await self._take_slot(program)
                slot.callback(slots.release, program)
                program.scope.check()
                session = await self._admit(program)
            except Cancelled:
                program.caller_scope.check()
                program.facts.stopped_by = "interrupt"
                return outcome(program.facts, self.policy, ())
            if session is None:
                return await self._make_result(program)

            stack.callback(self._dismiss, program)
            if program.is_in_background:
                self._begin_in_background(program)
            # The slot is freed before the wait for the lock, whose step's tool may need one.
            with slot:
                await program.run(session)
            await self._clean_up_after(program, session)
            result = await self._make_result(program)
            if program.stdin.failure and program.facts.stopped_by:
                raise program.stdin.failure
            return result

    async def _take_slot(self, program: Program) -> Slots:
        if not program.is_in_background:
            await self._slots.acquire(program, program.scope)
            return self._slots
        if not self._background_slots.try_acquire(program):  # A wait might never end.
            raise ConfigError(
                f"The sandbox has {self.policy.max_programs} programs in the background already. "
                "End one, or raise max_programs."
            )
        return self._background_slots

    def _begin_in_background(self, program: Program) -> None:
        """It ends in time for its guest to be renewed, which no program survives."""
        self.work.note_change()
        request = program.facts.request
        seconds = min(request.timeout_ms / 1000, self.parking.time_until_old)
        request.timeout_ms = max(1, round(seconds * 1000))

    async def _admit(self, program: Program) -> Session | None:
        """Return its guest, or None if its caller must first hear of a loss."""
        lifecycle = self.lifecycle
        self.parking.note_use()
        if self.parking.is_old and not self.lock.is_inside:
            # An old guest is renewed once its programs have ended, so no more may join them.
            for other in lifecycle.programs.copy():
                if other.is_in_background:
                    other.scope.cancel()
                await program.scope.wait(other.concluded)

        # Noted first, so that a guest that is about to be parked either stays or is seen to go.
        lifecycle.programs.add(program)
        session = None if lifecycle.is_closed else lifecycle.current
        if session and (self.lock.is_inside or not self._needs_lock(session)):
            lifecycle.is_used = True
            return session
        lifecycle.programs.discard(program)
        return await self.lock.hold(lambda: self._admit_with_lock(program), program.scope)

    def _needs_lock(self, session: Session) -> bool:
        """Whether the guest has to be replaced, or is being, which takes the lock."""
        lifecycle = self.lifecycle
        if not lifecycle.can_park:
            return session.is_loss_told  # Until then, this program's result reports the loss.
        if session.ended or self.work.state_notes.loss_for_caller:
            return True
        # In this order, since parking goes from saving a guest to having none.
        return self.parking.is_old or lifecycle.is_saving or session is not lifecycle.current

    async def _admit_with_lock(self, program: Program) -> Session | None:
        state_notes = self.work.state_notes
        if state_notes.loss_for_caller and not self.lifecycle.is_closed:
            program.facts.loss = state_notes.loss_for_caller
            state_notes.loss_for_caller = None
            return None
        session = await self.lifecycle.live_guest(program.scope)
        self.lifecycle.programs.add(program)
        return session

    def _dismiss(self, program: Program) -> None:
        self.parking.note_use()
        self.lifecycle.programs.discard(program)

    async def _clean_up_after(self, program: Program, session: Session) -> None:
        facts = program.facts
        if facts.sent and session is self.lifecycle.current:
            self.work.note_change()
        if facts.exit:
            session.peak_memory = max(session.peak_memory, facts.exit.peak_memory)
        if session.ended and facts.exit is None:
            facts.loss = self.lifecycle.loss_of(session)
            session.is_loss_told |= _is_awaited(program)
        # A step whose tool has called us saves the files itself.
        if self.policy.write_paths and facts.sent and not self.lock.is_inside:
            has_failed = (await self._outcome(program, ())).status != "ok"
            save = functools.partial(self.write_paths.save_changes, session, has_failed=has_failed)
            await self.lock.hold(save, CancelScope())

    async def _make_result(self, program: Program) -> ExecResult:
        facts = program.facts
        notes: tuple[str, ...] = ()
        if _is_awaited(program):
            notes = self.work.notes.take_for_program(in_step=self.steps.running is not None)
        result = await self._outcome(program, notes)
        if self.audit.wanted:
            await self.audit.record(
                "program",
                command=command_text(facts.request),
                cwd=facts.request.cwd.decode(errors="replace"),
                status=result.status,
                exit_code=result.exit_code,
                duration=result.duration,
                cpu_time=result.cpu_time,
                peak_memory=result.peak_memory,
            )
        return result

    async def _outcome(self, program: Program, notes: tuple[str, ...]) -> ExecResult:
        make = functools.partial(outcome, program.facts, self.policy, notes)
        return await compute(make) if program.facts.output.size > CHUNK_SIZE else make()


def _is_awaited(program: Program) -> bool:
    """Whether somebody is sure to read its result. If not, the sandbox's news goes to the next."""
    return not (program.is_in_background or program.caller_scope.cancelled)
