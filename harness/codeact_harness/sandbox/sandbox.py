"""A Python session in a guest, with the host's tools and under a policy."""

import asyncio
import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self

from codeact_harness.audit import AuditTarget
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    await_in_scope,
    await_thread,
    before_exit,
    clock,
)
from codeact_harness.policy import Policy, checked_seconds
from codeact_harness.results import StepResult
from codeact_harness.sandbox.file_methods import FileMethods
from codeact_harness.sandbox.lifecycle import State
from codeact_harness.sandbox.output import OnBytes, OnOutput, called_on, decoding
from codeact_harness.sandbox.program_methods import ProgramMethods
from codeact_harness.sandbox.programs.stdin import Stdin, StdinSource
from codeact_harness.sandbox.snapshots.restore import Restoration, check_restorable
from codeact_harness.sandbox.snapshots.save import take_snapshot
from codeact_harness.sandbox.snapshots.snapshot import Snapshot
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.steps.outcome import outcome
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.session.environment import Environment
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_harness.session.source import ExecutorLike, choose
from codeact_harness.tools.toolbox import Toolbox, Tools, as_tools
from codeact_proto import codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

_TOO_LATE = "it is large, so read `value` before the next step and before the sandbox closes"


class Sandbox(FileMethods, ProgramMethods):
    """Runs programs, and Python step by step, keeping its state. The guest starts on first use.

    Threads may share a sandbox; their steps run one after another.
    """

    _hints: Sequence[Any] = ()
    """Those of an agent's signature."""
    _saved: Snapshot | None = None
    """What to go on from if a guest's state is lost."""

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        tools: Tools | Toolbox | None = None,
        policy: Policy | None = None,
        audit: AuditTarget | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        source, policy = choose(executor, policy)
        toolbox = tools if isinstance(tools, Toolbox) else Toolbox(as_tools(tools))
        super().__init__(source, policy, toolbox, audit)
        if snapshot is not None:
            self._start_from(snapshot)

    def start(self) -> Self:
        self._turns.take(lambda: self._lifecycle.start().result(), CancelScope())
        return self

    @property
    def environment(self) -> Environment:
        if self._lifecycle.environment is None:
            self.start()
        assert self._lifecycle.environment is not None
        return self._lifecycle.environment

    def run(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
        timeout: float | str | None = None,
    ) -> StepResult:
        """Set `variables`, then run `code` like a notebook cell. Failing code is a result.

        `on_output(stream, text)` is called as the step prints. `timeout` takes the place of the
        policy's, for this step.
        """
        self._toolbox.check_not_blocked()
        return self._run(code, variables, CancelScope(), on_output, timeout)

    async def arun(
        self,
        code: str,
        variables: Mapping[str, Any] | None = None,
        *,
        on_output: OnOutput | None = None,
        timeout: float | str | None = None,
    ) -> StepResult:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the step."""
        on_loop = called_on(asyncio.get_running_loop(), on_output)
        given = dict(variables) if isinstance(variables, Mapping) else variables
        return await await_in_scope(lambda scope: self._run(code, given, scope, on_loop, timeout))

    def interrupt(self) -> None:
        """Stop the running step and all calls of `exec`, as deadlines would, from any thread."""
        for work in filter(None, [self._lifecycle.step, *self._programs.copy()]):
            work.scope.cancel()

    def reset(self) -> None:
        """Start clean, in a new guest. The lifetime and the network's budget run on."""
        self._turns.take(lambda: self._start_over(None, CancelScope()), CancelScope())

    def undo(self) -> dict[str, str]:
        """Take back all that this sandbox changed in `write_paths`, on the host and in the guest.

        A file that you have changed since stays as it is. Return those paths, and why each stays.
        It works on a closed sandbox too.
        """
        return self._turns.take(lambda: self._lifecycle.undo(), CancelScope(), shield=True)

    def snapshot(self) -> Snapshot:
        """Save the variables, functions, classes, imports and scratch files. The guest goes on."""
        return self._snapshot(CancelScope())

    def restore(self, snapshot: Snapshot) -> dict[str, str]:
        """Have that state and no other, in a new guest. Return what is missing from it, and why."""
        return self._restore(snapshot, CancelScope())

    def fork(self) -> "Sandbox":
        """Start another sandbox with this one's state, tools and policy. Close it as any other.

        Its changes to `write_paths` stay in it.
        """
        return self._fork(CancelScope())

    async def aundo(self) -> dict[str, str]:
        return await await_thread(self.undo)

    async def asnapshot(self) -> Snapshot:
        return await await_in_scope(self._snapshot)

    async def arestore(self, snapshot: Snapshot) -> dict[str, str]:
        return await await_in_scope(lambda scope: self._restore(snapshot, scope))

    async def afork(self) -> "Sandbox":
        return await await_in_scope(self._fork)

    def set_tools(self, tools: Tools | None) -> None:
        """Replace the tools, from the next step on. The variables stay."""

        def replace() -> None:
            catalog = as_tools(tools)
            catalog.check_lifetime(self.policy.lifetime)
            self._toolbox.tools = catalog
            self._lifecycle.send_tools()

        self._turns.take(replace, CancelScope())

    def close(self) -> None:
        """Destroy the guest, even in mid-step, and return when it is gone.

        A step or a program that was cancelled first gets to save its changes to `write_paths`.
        """
        try:
            self._lifecycle.close(at_once=self._turns.is_inside)
        finally:
            self._undo_log.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await await_thread(self.start)
        except asyncio.CancelledError:
            before_exit(self.close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await await_thread(self.close)

    def _snapshot(self, scope: CancelScope) -> Snapshot:
        return self._turns.take(lambda: self._save(scope), scope, shield=True)

    def _save(self, scope: CancelScope, *, for_fork: bool = False) -> Snapshot:
        snapshot = take_snapshot(self._lifecycle, scope, self._steps, self._settle, for_fork)
        snapshot._kept = snapshot._kept or self._inputs.kept
        skipped = len(snapshot.skipped)
        self._audit.record("snapshot", action="save", size=snapshot.size, skipped=skipped)
        return snapshot

    def _restore(self, snapshot: Snapshot, scope: CancelScope) -> dict[str, str]:
        check_restorable(snapshot, self.policy)
        return self._turns.take(lambda: self._start_over(snapshot, scope), scope)

    def _start_over(self, snapshot: Snapshot | None, scope: CancelScope) -> dict[str, str]:
        restoration = self._start_from(snapshot)
        self._inputs.roll_back()
        self._finished_calls.clear()
        self._lifecycle.notes.take()
        scope.result(self._lifecycle.start())
        return dict(restoration.skipped) if restoration else {}

    def _start_from(self, snapshot: Snapshot | None) -> Restoration | None:
        """Steps count on from the snapshot's, so that a traceback names one step only."""
        restoration = None
        if snapshot is not None:
            check_restorable(snapshot, self.policy)
            self._steps = max(self._steps, snapshot._about.step, 1)
            tools = self._toolbox.tools.values()
            hints = [*self._hints, *(hint for tool in tools for hint in tool._hints)]
            restoration = Restoration(snapshot, self._steps, hints)
            if snapshot._kept is not self._inputs.kept:
                self._inputs.kept.append(snapshot._kept)
        self._lifecycle.start_from(restoration)
        return restoration

    def _fork(self, scope: CancelScope) -> "Sandbox":
        snapshot = self._turns.take(lambda: self._save(scope, for_fork=True), scope, shield=True)
        toolbox = Toolbox(self._toolbox.tools)
        toolbox.answer_names = self._toolbox.answer_names
        fork = Sandbox(self._source, tools=toolbox, policy=self.policy, audit=self._sink)
        fork._hints, fork._lifecycle.is_fork = self._hints, True
        try:
            fork._start_over(snapshot, scope)
        except BaseException:
            before_exit(fork.close)
            raise
        return fork

    def _begin(self) -> Future[Any]:
        return self._lifecycle.start()

    def _expect(self) -> tuple[Environment, Future[Any]]:
        """Like `_begin`, and say what the guest will offer."""
        return self._lifecycle.expect()

    def _keep(self, inputs: Inputs) -> None:
        """Set these with the next step, and again after each loss."""
        self._inputs = inputs
        inputs.roll_back()

    def _run(
        self,
        code: str,
        variables: Mapping[str, Any] | None,
        scope: CancelScope,
        on_output: OnOutput | None,
        timeout: float | str | None = None,
        *,
        for_agent: bool = False,
    ) -> StepResult:
        """An agent's step may not replace a tool, and its result says what it assigned."""
        step = Step(code, self.policy, scope)
        step.for_agent = for_agent
        step.timeout = checked_seconds("timeout", timeout) or step.timeout
        self._allow_for(step.timeout)
        return self._take_step(step, variables, decoding(on_output) if on_output else None)

    def _run_script(
        self,
        code: str,
        variables: Mapping[str, Any],
        on_bytes: OnBytes | None = None,
        stdin: StdinSource | None = None,
    ) -> StepResult:
        """End as `python script.py` does. No step may follow. `__argv__` becomes sys.argv."""
        (step := Step(code, self.policy, CancelScope())).facts.as_script = True
        step.stdin = None if stdin is None else Stdin(stdin, self.policy.max_transfer)
        result = self._take_step(step, variables, on_bytes)
        if step.stdin and step.stdin.failure and step.facts.stopped_by:
            raise step.stdin.failure
        return result

    def _take_step(
        self, step: Step, variables: Mapping[str, Any] | None, on_bytes: OnBytes | None
    ) -> StepResult:
        # Ctrl-C is safe in the wait for a step, but would break a transfer off half-way.
        has_transfers = variables is not None or self._inputs.missing or self.policy.write_paths
        shield = bool(has_transfers) or self._lifecycle.state is State.RECOVERING
        watch = functools.partial(step.facts.output.forward, on_bytes) if on_bytes else None
        try:
            return self._turns.take(lambda: self._step(step, variables), step.caller, shield, watch)
        except BaseException:
            if step.facts.sent and (step.facts.stopped_by or not step.over.done()):
                CancelScope().wait(step.concluded)  # so that the caller finds the step stopped
            raise

    def _step(self, step: Step, variables: Mapping[str, Any] | None) -> StepResult:
        facts, session = step.facts, None
        self._lifecycle.step, facts.kept = step, self._inputs.kept
        try:
            data = self._inputs.encode(self.policy, variables)
            with contextlib.suppress(Cancelled, DeadlineExceeded):
                session = self._lifecycle.recovered(step.scope)
            self._audit.step = facts.number = self._steps = self._steps + 1
            started = clock.now()
            try:
                if session:
                    step.upload(session, data)
                del data  # it may be large, and the step long
                shared = self._toolbox, self.policy, self._audit, self._inputs.kept
                step.run(session, functools.partial(ToolDispatcher, *shared, self._finished_calls))
            except BaseException:
                step.caller.cancel()
                raise
            finally:
                facts.duration = clock.now() - started
                result = self._conclude(step, session)
            return result
        finally:
            self._lifecycle.step = None
            step.concluded.set()

    def _settle(self, step: Step, session: Session | None, is_read: bool) -> StepResult:
        """The notes of a result that nobody reads wait for the next."""
        facts, notes = step.facts, self._lifecycle.notes
        facts.saved_step = self._saved._about.step if self._saved else None
        if session:
            started = clock.now()
            facts.loss = self._lifecycle.after_step(session, facts)
            facts.duration += clock.now() - started
            facts.environment = session.environment
        facts.notes = notes.take() if is_read else ()
        result = outcome(facts, self.policy, _fetcher(weakref.WeakMethod(self._fetch_value)))
        self._inputs.follow(result, were_sent=step.sets_variables)
        return result

    def _conclude(self, step: Step, session: Session | None) -> StepResult:
        result = self._settle(step, session, is_read := not step.caller.cancelled)
        if not is_read and (result.state != "kept" or step.facts.calls):
            note = " ".join([f"Step {result.step} was interrupted.", *result.notes])
            self._lifecycle.notes.add(note)
        self._audit.record(
            "step",
            code=step.code.decode(errors="replace"),
            status=result.status,
            state=result.state,
            error=result.error and result.error.type,
            duration=result.duration,
        )
        return result

    def _fetch_value(self, step: int) -> bytes | bytearray:
        def fetch() -> bytes | bytearray:
            session = self._lifecycle.current
            if session is None or session.ended or step != self._steps:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer, ProgressDeadline())
            query.deadline.allow_for_reading(self.policy.max_transfer)
            session.ask(query, [HostMessage(fetch_value=FetchValue(step=step))])
            return query.data

        return self._turns.take(fetch, CancelScope(), shield=True)


def _fetcher(
    method: "weakref.WeakMethod[Callable[[int], bytes | bytearray]]",
) -> Callable[[int], bytes | bytearray]:
    """A result must not keep its sandbox alive."""

    def fetch(step: int) -> bytes | bytearray:
        if (alive := method()) is None:
            raise codec.CodecError(_TOO_LATE)
        return alive(step)

    return fetch
