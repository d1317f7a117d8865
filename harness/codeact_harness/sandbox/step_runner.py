"""Takes each step through a sandbox: its lock, its guest, its inputs, its files and its result."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from codeact_harness.audit import Audit
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    block_on,
    clock,
    in_limited_thread,
    is_blocking,
    off_loop,
    result_of,
    wait_for,
)
from codeact_harness.policy import Policy, checked_seconds
from codeact_harness.results import StepResult
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.losses import death_notes
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.output import OnBytes
from codeact_harness.sandbox.parking import Parking
from codeact_harness.sandbox.programs.stdin import Stdin, StdinSource
from codeact_harness.sandbox.steps.outcome import outcome
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.sandbox.work import Work
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

Variables = Mapping[str, Any] | None

_ENCODING_AT_ONCE = 8

_TOO_LATE = (
    "it is large, so read `value` before the next step, and before the sandbox is parked or closed"
)


@dataclass(eq=False)
class StepRunner:
    """Threads and tasks may share it. Their steps run one after another.

    The methods `run...` are on the caller's side. All from `_carry_out` on is on the I/O loop.
    """

    policy: Policy
    toolbox: Toolbox
    audit: Audit
    lock: SandboxLock
    lifecycle: Lifecycle
    work: Work
    write_paths: WritePaths
    parking: Parking
    under_way: set[Operation[Any]]

    running: Step | None = None

    async def run(
        self,
        code: str,
        variables: Variables,
        scope: CancelScope,
        on_bytes: OnBytes | None = None,
        timeout: float | str | None = None,
        *,
        agents_tools: Toolbox | None = None,
    ) -> StepResult:
        """With `agents_tools`, it is an agent's step, and has those tools.

        An agent's step may not replace a tool, and its result says what it assigned.
        """
        step = Step(code, self.policy, scope, checked_seconds("timeout", timeout))
        step.for_agent = agents_tools is not None
        self._give_tools(step, agents_tools or self.toolbox)
        self.parking.allow_for(step.timeout)
        return await self._run_with_lock(step, variables, on_bytes)

    async def run_script(
        self,
        code: str,
        variables: Mapping[str, Any],
        on_bytes: OnBytes | None = None,
        stdin: StdinSource | None = None,
    ) -> StepResult:
        """End as `python script.py` does. No step may follow. `__argv__` becomes sys.argv."""
        step = Step(code, self.policy, CancelScope())
        step.facts.as_script = True
        self._give_tools(step, self.toolbox)
        if stdin is not None:
            step.stdin = Stdin(stdin, self.policy.max_transfer)
        result = await self._run_with_lock(step, variables, on_bytes)
        if step.stdin and step.stdin.failure and step.facts.stopped_by:
            raise step.stdin.failure
        return result

    async def run_unseen(self, code: str, scope: CancelScope, toolbox: Toolbox) -> StepResult:
        """For code that is neither the caller's nor a model's. All notes wait for the next step."""
        step = Step(code, self.policy, scope)
        step.has_reader = False
        self._give_tools(step, toolbox)
        self.parking.allow_for(step.timeout)
        return await self._run_with_lock(step, None, None)

    async def set_missing_inputs(self) -> StepResult:
        """Do so with a step of no code, whose notes wait for the next. Hold the lock."""
        step = Step("", self.policy, CancelScope())
        step.has_reader = False
        return await self._carry_out(step, None)

    def _give_tools(self, step: Step, toolbox: Toolbox) -> None:
        work = self.work
        step.make_dispatcher = functools.partial(
            ToolDispatcher, toolbox, self.policy, self.audit, work.inputs.kept, work.finished_calls
        )

    async def _run_with_lock(
        self, step: Step, variables: Variables, on_bytes: OnBytes | None
    ) -> StepResult:
        self.lock.check_may_wait()
        job = None
        try:
            job = self.lock.start(lambda: self._carry_out(step, variables), step.caller_scope)
            if on_bytes:
                # A sync callback that waited for the lock would keep its caller from the result.
                with self.lock.inside() if is_blocking() else contextlib.nullcontext():
                    await step.facts.output.forward(on_bytes, job)
            return await result_of(job)
        except BaseException:
            if not (job and job.done()):
                step.caller_scope.cancel()
            is_being_stopped = step.facts.stopped_by or not step.over.done()
            if step.facts.sent and is_being_stopped and is_blocking():
                await wait_for(step.concluded)  # So that the caller finds the step stopped.
            raise

    async def _carry_out(self, step: Step, variables: Variables) -> StepResult:
        """With the lock held: get a guest, run the step there, and make its result."""
        self.running = step
        self.under_way.add(step)
        try:
            inputs = self.work.inputs.missing_values()
            data = await self._encode(inputs, variables)
            session = await self._guest_for(step)
            self._give_number(step)
            started = clock.now()
            if session:
                await step.upload(session, data)
            del data  # It may be large, and the step long.
            if session and not step.scope.stopped:
                await step.run(session)
            else:
                step.skip()
            if session:
                await self._clean_up_after(step, session, inputs)
            step.facts.duration = clock.now() - started
            return await self._make_result(step)
        finally:
            self.running = None
            self.under_way.discard(step)
            step.concluded.set()

    async def _encode(self, inputs: Mapping[str, Any], variables: Variables) -> bytearray:
        if not inputs and variables is None:
            return bytearray()
        encode = functools.partial(self.work.inputs.encode, inputs, variables, self.policy)
        return await in_limited_thread("encode", _ENCODING_AT_ONCE, encode)

    async def _guest_for(self, step: Step) -> Session | None:
        """None if the step was stopped meanwhile, or if its author must first hear of a loss."""
        state_notes = self.work.state_notes
        if step.has_reader:
            loss = state_notes.loss_for_model if step.for_agent else state_notes.loss_for_caller
            if loss and not self.lifecycle.is_closed:
                step.facts.loss = loss
                return None
        with contextlib.suppress(Cancelled, DeadlineExceeded):
            return await self.lifecycle.guest_for_step(step.scope)
        return None

    def _give_number(self, step: Step) -> None:
        self.work.last_step += 1
        step.facts.number = self.work.last_step
        self.audit.step = self.work.last_step

    async def _clean_up_after(
        self, step: Step, session: Session, inputs: Mapping[str, Any]
    ) -> None:
        """Save the step's files, and deal with what it did to the guest."""
        facts = step.facts
        work = self.work
        facts.environment = session.environment
        if facts.sent:
            work.note_change(by_agent=step.for_agent or not step.has_reader)
        if facts.has_run:
            work.inputs.mark_set(inputs, facts.number)

        is_disturbed = facts.sent and bool(facts.stopped_by or facts.died)
        is_starved = bool(facts.finished and facts.finished.out_of_memory)
        await self.write_paths.save_changes(
            session,
            after_stop=is_disturbed or is_starved,
            has_failed=bool(facts.finished and facts.finished.HasField("error")),
            is_unchanged=facts.files_unchanged,
        )

        has_lost_variables = facts.died is not None and not facts.died.restored_step
        if session.ended or (has_lost_variables and work.snapshot):
            facts.loss = await self.lifecycle.lose_guest(session)
            return
        if facts.died:
            work.note_death(facts.died.restored_step)
        if facts.died and has_lost_variables and self.lifecycle.can_park:
            note = death_notes(facts.died)[-1]
            work.state_notes.add_loss(self.lifecycle.loss_of(session), note)
        if is_disturbed:
            self.lifecycle.begin_recovery()

    async def _make_result(self, step: Step) -> StepResult:
        """The notes of a result that nobody reads wait for the next."""
        facts = step.facts
        state_notes = self.work.state_notes
        is_read = step.has_reader and not step.caller_scope.cancelled
        if is_read:
            for_model = state_notes.take_for_model() if step.for_agent else ()
            facts.notes = (*for_model, *state_notes.take_for_caller())

        facts.kept = self.work.inputs.kept
        make = functools.partial(outcome, facts, self.policy, self._value_fetcher())
        # Decoding an answer may run the user's validators.
        result = await off_loop(make) if facts.answer or facts.output.size > CHUNK_SIZE else make()
        if not is_read and (result.state != "kept" or facts.calls):
            self.work.notes.add(" ".join([f"Step {result.step} was interrupted.", *result.notes]))
        await self.audit.record(
            "step",
            code=step.code.decode(errors="replace"),
            status=result.status,
            state=result.state,
            error=result.error and result.error.type,
            duration=result.duration,
        )
        return result

    def _value_fetcher(self) -> Callable[[int], bytes | bytearray]:
        """A result must not keep its sandbox alive."""
        reference = weakref.WeakMethod(self._fetch_value)

        def fetch_if_alive(step: int) -> bytes | bytearray:
            fetch = reference()
            if fetch is None:
                raise codec.CodecError(_TOO_LATE)
            return fetch(step)

        return fetch_if_alive

    def _fetch_value(self, step: int) -> bytes | bytearray:
        async def fetch() -> bytes | bytearray:
            session = self.lifecycle.current
            if session is None or session.ended or step != self.work.last_step:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer, ProgressDeadline())
            query.deadline.allow_for_reading(self.policy.max_transfer)
            await session.ask(query, [HostMessage(fetch_value=FetchValue(step=step))])
            return query.data

        return block_on(self.lock.hold(fetch, CancelScope(), is_use=False))
