"""Takes each step through a sandbox: its lock, its guest, its inputs, its files and its result."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from codeact_harness.audit import Audit
from codeact_harness.common import Cancelled, CancelScope, DeadlineExceeded, clock
from codeact_harness.policy import Policy, checked_seconds
from codeact_harness.results import StepResult
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle, State
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.losses import death_notes
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.output import OnBytes, OnOutput, decoding
from codeact_harness.sandbox.parking import Parking
from codeact_harness.sandbox.programs.stdin import Stdin, StdinSource
from codeact_harness.sandbox.steps.outcome import outcome
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.sandbox.steps.tool_calls import ToolDispatcher
from codeact_harness.sandbox.work import Work
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto import codec
from codeact_proto.v1.executor_pb2 import FetchValue, HostMessage

Variables = Mapping[str, Any] | None

_TOO_LATE = (
    "it is large, so read `value` before the next step, and before the sandbox is parked or closed"
)


@dataclass(eq=False)
class StepRunner:
    """Threads may share it. Their steps run one after another."""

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

    def run(
        self,
        code: str,
        variables: Variables,
        scope: CancelScope,
        on_output: OnOutput | None = None,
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
        on_bytes = decoding(on_output) if on_output else None
        return self._run_with_lock(step, variables, on_bytes)

    def run_script(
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
        result = self._run_with_lock(step, variables, on_bytes)
        if step.stdin and step.stdin.failure and step.facts.stopped_by:
            raise step.stdin.failure
        return result

    def set_missing_inputs(self) -> StepResult:
        """Do so with a step of no code, whose notes wait for the next. Hold the lock."""
        step = Step("", self.policy, CancelScope())
        step.has_reader = False
        return self._carry_out(step, None)

    def _give_tools(self, step: Step, toolbox: Toolbox) -> None:
        work = self.work
        step.make_dispatcher = functools.partial(
            ToolDispatcher, toolbox, self.policy, self.audit, work.inputs.kept, work.finished_calls
        )

    def _run_with_lock(
        self, step: Step, variables: Variables, on_bytes: OnBytes | None
    ) -> StepResult:
        # Ctrl-C is safe in the wait for a step, but would break a transfer off half-way.
        has_transfers = variables is not None or self.work.inputs.missing or self.policy.write_paths
        may_wait_for_guest = self.lifecycle.state is State.RECOVERING or self.parking.is_old
        forward = functools.partial(step.facts.output.forward, on_bytes) if on_bytes else None
        try:
            return self.lock.hold(
                lambda: self._carry_out(step, variables),
                step.caller_scope,
                shield=bool(has_transfers) or may_wait_for_guest,
                meanwhile=forward,
            )
        except BaseException:
            is_being_stopped = step.facts.stopped_by or not step.over.done()
            if step.facts.sent and is_being_stopped:
                CancelScope().wait(step.concluded)  # So that the caller finds the step stopped.
            raise

    def _carry_out(self, step: Step, variables: Variables) -> StepResult:
        """With the lock held: get a guest, run the step there, and make its result."""
        self.running = step
        self.under_way.add(step)
        try:
            inputs = self.work.inputs.missing_values()
            data = self.work.inputs.encode(inputs, variables, self.policy)
            session = self._guest_for(step)
            self._give_number(step)
            started = clock.now()
            try:
                if session:
                    step.upload(session, data)
                del data  # It may be large, and the step long.
                if session and not step.scope.stopped:
                    step.run(session)
                else:
                    step.skip()
            except BaseException:
                step.caller_scope.cancel()
                raise
            finally:
                if session:
                    self._clean_up_after(step, session, inputs)
                step.facts.duration = clock.now() - started
                result = self._make_result(step)
            return result
        finally:
            self.running = None
            self.under_way.discard(step)
            step.concluded.set()

    def _guest_for(self, step: Step) -> Session | None:
        """None if the step was stopped meanwhile, or if its author must first hear of a loss."""
        state_notes = self.work.state_notes
        if step.has_reader:
            loss = state_notes.loss_for_model if step.for_agent else state_notes.loss_for_caller
            if loss and not self.lifecycle.is_closed:
                step.facts.loss = loss
                return None
        with contextlib.suppress(Cancelled, DeadlineExceeded):
            return self.lifecycle.guest_for_step(step.scope)
        return None

    def _give_number(self, step: Step) -> None:
        self.work.last_step += 1
        step.facts.number = self.work.last_step
        self.audit.step = self.work.last_step

    def _clean_up_after(self, step: Step, session: Session, inputs: Mapping[str, Any]) -> None:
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
        self.write_paths.save_changes(
            session,
            after_stop=is_disturbed or is_starved,
            has_failed=bool(facts.finished and facts.finished.HasField("error")),
            is_unchanged=facts.files_unchanged,
        )

        has_lost_variables = facts.died is not None and not facts.died.restored_step
        if session.ended or (has_lost_variables and work.snapshot):
            facts.loss = self.lifecycle.lose_guest(session)
            return
        if facts.died:
            work.inputs.roll_back(facts.died.restored_step)
        if facts.died and has_lost_variables and self.lifecycle.can_park:
            note = death_notes(facts.died)[-1]
            work.state_notes.add_loss(self.lifecycle.loss_of(session), note)
        if is_disturbed:
            self.lifecycle.begin_recovery()

    def _make_result(self, step: Step) -> StepResult:
        """The notes of a result that nobody reads wait for the next."""
        facts = step.facts
        state_notes = self.work.state_notes
        is_read = step.has_reader and not step.caller_scope.cancelled
        if is_read:
            for_model = state_notes.take_for_model() if step.for_agent else ()
            facts.notes = (*for_model, *state_notes.take_for_caller())

        facts.kept = self.work.inputs.kept
        result = outcome(facts, self.policy, self._value_fetcher())
        if not is_read and (result.state != "kept" or facts.calls):
            self.work.notes.add(" ".join([f"Step {result.step} was interrupted.", *result.notes]))
        self.audit.record(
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
        def fetch() -> bytes | bytearray:
            session = self.lifecycle.current
            if session is None or session.ended or step != self.work.last_step:
                raise codec.CodecError(_TOO_LATE)
            query = Query(self.policy.max_transfer, ProgressDeadline())
            query.deadline.allow_for_reading(self.policy.max_transfer)
            session.ask(query, [HostMessage(fetch_value=FetchValue(step=step))])
            return query.data

        return self.lock.hold(fetch, CancelScope(), shield=True, is_use=False)
