"""A sandbox's programs, which run beside each other and beside its steps."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Mapping

from codeact_harness.common import Cancelled, CancelScope, await_in_scope, in_thread
from codeact_harness.errors import ConfigError
from codeact_harness.results import ExecResult
from codeact_harness.sandbox.base import SandboxBase
from codeact_harness.sandbox.lifecycle import GuestLifecycle
from codeact_harness.sandbox.output import OnOutput, called_on, decoding
from codeact_harness.sandbox.programs.outcome import outcome
from codeact_harness.sandbox.programs.program import Program
from codeact_harness.sandbox.programs.request import Command, as_text, request
from codeact_harness.sandbox.programs.stdin import Stdin, StdinSource
from codeact_harness.session.session import Session
from codeact_proto.v1.executor_pb2 import StartProgram


class ProgramMethods(SandboxBase):
    """A program needs the sandbox's turn only to start a guest and to save its files."""

    def exec(
        self,
        command: Command,
        *,
        stdin: StdinSource | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        cpu_time: float | str | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """Run a program, or a str in the shell, and wait for it. A failing program is a result.

        `timeout` and `max_output` take the place of the policy's, for this call.
        """
        asked = request(self.policy, command, cwd, env, timeout, cpu_time, memory, max_output)
        return self._exec(asked, stdin, CancelScope(), on_output)

    async def aexec(
        self,
        command: Command,
        *,
        stdin: StdinSource | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | str | None = None,
        cpu_time: float | str | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecResult:
        """Like `exec`. Cancelling kills the program."""
        asked = request(self.policy, command, cwd, env, timeout, cpu_time, memory, max_output)
        on_loop = called_on(asyncio.get_running_loop(), on_output)
        return await await_in_scope(lambda scope: self._exec(asked, stdin, scope, on_loop))

    def _check_runs_programs(self) -> None:
        if not self._source.executor.resolve().capabilities.linux:
            raise ConfigError(
                'Pyodide has no programs and no shell. Use executor="container", after '
                "`codeact build`."
            )

    def _exec(
        self,
        asked: StartProgram,
        source: StdinSource | None,
        scope: CancelScope,
        on_output: OnOutput | None,
    ) -> ExecResult:
        self._check_runs_programs()
        self._turns.check_loop()
        self._allow_for(asked.timeout_ms / 1000)
        stdin = Stdin(b"" if source is None else source, self.policy.max_transfer)
        program = Program(asked, stdin, scope)
        if on_output is None:
            return self._carry_out(program)
        job = in_thread(lambda: self._carry_out(program))
        try:
            program.facts.output.forward(decoding(on_output), job)
            return job.result()
        except BaseException:
            scope.cancel()
            CancelScope().wait(job)  # so that the caller finds the program stopped
            raise

    def _carry_out(self, program: Program) -> ExecResult:
        with contextlib.ExitStack() as stack:
            stack.callback(program.concluded.set)
            stack.callback(program.stdin.close)
            self._programs.add(program)
            stack.callback(self._programs.discard, program)
            try:
                program.scope.acquire(self._program_slots)
                slot = stack.enter_context(contextlib.ExitStack())
                slot.callback(self._program_slots.release)
                program.scope.check()
                lifecycle, session = self._admit(program)
            except Cancelled:
                program.caller.check()
                program.facts.stopped_by = "interrupt"
                return outcome(program.facts, self.policy, ())
            stack.callback(self._dismiss, lifecycle, program)
            try:
                with slot:  # a step's tool may need it, while we wait for that step
                    program.run(session)
            except BaseException:
                program.caller.cancel()
                raise
            finally:
                result = self._conclude_program(program, lifecycle, session)
            if program.stdin.failure and program.facts.stopped_by:
                raise program.stdin.failure
            return result

    def _admit(self, program: Program) -> tuple[GuestLifecycle, Session]:
        """A guest whose loss nobody has heard of is returned, so that the result says so."""
        lifecycle = self._lifecycle
        lifecycle.programs.add(program)
        session = lifecycle.current if lifecycle.is_open else None
        if session and (self._turns.is_inside or self._may_go_ahead(session)):
            lifecycle.is_used = True
            return lifecycle, session
        lifecycle.programs.discard(program)

        def start() -> tuple[GuestLifecycle, Session]:
            session = self._live_session(program.scope)
            self._lifecycle.programs.add(program)
            return self._lifecycle, session

        return self._turns.take(start, program.scope)

    def _may_go_ahead(self, session: Session) -> bool:
        return not session.is_loss_told

    def _dismiss(self, lifecycle: GuestLifecycle, program: Program) -> None:
        lifecycle.programs.discard(program)

    def _conclude_program(
        self, program: Program, lifecycle: GuestLifecycle, session: Session
    ) -> ExecResult:
        """The step whose tool has called us saves the files itself."""
        facts, is_read = program.facts, not program.caller.cancelled
        if self.policy.write_paths and facts.sent and not self._turns.is_inside:
            has_failed = outcome(facts, self.policy, ()).status != "ok"
            save = functools.partial(lifecycle.save_changes, session, has_failed=has_failed)
            self._turns.take(save, CancelScope(), shield=True)
        session.is_loss_told |= bool(facts.loss) and is_read
        in_step = lifecycle.step is not None
        notes = lifecycle.notes.take_for_program(in_step=in_step) if is_read else ()
        result = outcome(facts, self.policy, notes)
        if self._audit.wanted:
            self._audit.record(
                "program",
                command=as_text(facts.request),
                cwd=facts.request.cwd.decode(errors="replace"),
                status=result.status,
                exit_code=result.exit_code,
                duration=result.duration,
                cpu_time=result.cpu_time,
                peak_memory=result.peak_memory,
            )
        return result
