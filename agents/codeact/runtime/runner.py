"""One call of an agent: it does what the agent's loop asks for."""

import contextlib
import copy
import functools
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from codeact.errors import ContextWindowError, ModelError, NoAnswerError
from codeact.events import Delta, End, Output, Start
from codeact.messages import Reply
from codeact.models.base import Attempts, Model
from codeact.prediction import Prediction
from codeact.prompting.transcript import Transcript
from codeact.runtime import tracing
from codeact.runtime.effects import (
    AskModel,
    CallTool,
    CanSee,
    CheckOutputs,
    Ending,
    LacksInputs,
    ListVariables,
    Loop,
    NextTurn,
    Pause,
    Request,
    RunCode,
)
from codeact.runtime.pausing import Paused, PausedTurn, Pauser, Postponed
from codeact.runtime.run_log import RunLog
from codeact.runtime.run_sandbox import RunSandbox
from codeact_harness.common import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    block_on,
    compute,
    is_blocking,
    off_loop,
    printable,
)
from codeact_harness.results import StepResult
from codeact_harness.sandbox import CallWatcher, Inputs, decoding
from codeact_harness.tools import Call, Failure, Tool, Toolbox, describe_failure

_TRIED_AGAIN = "A try got no whole reply, and the model was asked again."


class Run:
    """Drives one loop, and waits for nothing except through `scope`.

    It runs on the caller's thread, or as a task on the caller's event loop. There, whatever may
    take long goes to a thread.

    It borrows its sandbox, and the loop its transcript: it makes and closes neither.
    """

    def __init__(
        self,
        model: Model,
        tools: Mapping[str, Tool],
        inputs: Inputs,
        log: RunLog,
        caller: CancelScope | None,
    ) -> None:
        self.model = model
        self.inputs = inputs
        self.log = log
        self.toolbox = Toolbox(tools, log.watch_tool, log.report_question)
        self.sandbox: RunSandbox | None = None
        self.add_earlier_calls: Callable[[Transcript, str], None] | None = None
        """A conversation sets this. It is given the transcript and the model's name."""
        self.pauser: Pauser | None = None
        """A conversation that has a store sets this."""
        self.paused_turn: PausedTurn | None = None
        """If the run resumes a call, the turn with which it begins."""
        self.last_reply: Reply | None = None
        self._caller = CancelScope(caller)
        self.scope = CancelScope(self._caller, log.budget.time)
        # In a sync call, the user's functions stay on its thread unless it must be able to leave.
        self._detach_tools = bool(log.budget.time)
        self._detach_model = bool(log.budget.time or caller)
        self._prediction: Prediction | None = None

    @property
    def is_chat(self) -> bool:
        return self.add_earlier_calls is not None

    @contextlib.asynccontextmanager
    async def reporting(self, start: Start) -> AsyncIterator[None]:
        """Emit the run's first and last events, around all that it does."""
        log = self.log
        failure = None
        attributes = {
            "gen_ai.agent.name": start.agent,
            "gen_ai.conversation.id": start.conversation or log.id,
            **tracing.of_model(self.model.name),
        }
        with tracing.span("invoke_agent", start.agent, attributes) as span:
            try:
                await log.emit(start)
                self.toolbox.check_not_blocked()
                yield
            except BaseException as error:
                failure = describe_error(error, self.scope)
                self._prediction = None
                vars(error)["history"] = log.history
                raise
            finally:
                self._caller.cancel()
                span.update(tracing.of_usage(log.usage))
                await log.emit(End(prediction=self._prediction, error=failure, usage=log.usage))

    def cancel(self) -> None:
        self._caller.cancel()

    def begin(self, transcript: Transcript) -> Transcript:
        if self.add_earlier_calls:
            self.add_earlier_calls(transcript, self.model.name)
        return transcript

    async def calls_tools(self) -> bool:
        """Whether the model does so natively."""
        return await self._model_can(self.model.calls_tools)

    async def drive(self, loop: Loop) -> Prediction:
        outcome = None
        while not self.scope.cancelled:
            try:
                request = await compute(functools.partial(_advance, loop, outcome))
            except NoAnswerError:
                await self._check_started()
                raise
            if isinstance(request, tuple):
                await self._check_started()  # So that no answer hides a broken set-up.
                outputs, why = request
                self._prediction = Prediction(outputs, self.log.history, self.log.whole_usage, why)
                return self._prediction
            outcome = await self._do(request)
        raise Cancelled

    async def _do(self, request: Request) -> Any:
        match request:
            case NextTurn():
                return self._next_turn()
            case AskModel():
                return await self._ask(request)
            case CanSee():
                return await self._model_can(self.model.sees)
            case LacksInputs():
                return self.sandbox is not None and self.sandbox.lacks_inputs()
            case ListVariables():
                return self.sandbox.saved_variables() if self.sandbox else {}
            case RunCode():
                return await self._run_code(request.code)
            case CheckOutputs():
                return await self._check_outputs(request)
            case CallTool():
                return await self._call_tool(request)
            case Pause():
                raise Paused
        await self.log.emit(request)
        return None

    async def _model_can(self, find_out: Callable[[], bool]) -> bool:
        """Finding out may mean importing litellm, for which the budget may have no time."""
        try:
            if is_blocking():
                return await self.scope.in_thread(find_out)
            return bool(await self.scope.settle(compute(find_out)))
        except DeadlineExceeded:
            return False

    def _next_turn(self) -> bool:
        if not self.log.within_budget() or self.scope.expired:
            return False
        self.log.step += 1
        if self.pauser:
            self.pauser.begin_turn()
        elif self.is_chat:
            self.log.calls = CallWatcher()
        return True

    async def _ask(self, request: AskModel) -> Reply | ContextWindowError | None:
        self.log.check_callers()
        scope = self._overtime if request.is_last else self.scope

        async def on_piece(text: str, reasoning: str, attempt: int) -> None:
            if not scope.stopped:
                await self.log.emit(Delta(text=text, reasoning=reasoning, attempt=attempt))

        # A reply that is stopped early has no exact price.
        may_stop_early = request.ends_with_code and not self.log.needs_price
        attempts = Attempts(request.goes_on, on_piece, may_stop_early)
        try:
            reply = await self._complete_and_count(request, scope, attempts)
        except ContextWindowError as error:
            return error
        except DeadlineExceeded:
            if self.log.history and not request.is_last:
                return None
            raise NoAnswerError(
                f"The model did not reply within the budget of {self.log.budget.time:g} s. "
                "Raise Budget(time=...), or check that its server is up."
            ) from None

        if reply.refusal is not None:
            said = f" It said: {printable(reply.refusal[:300])}" if reply.refusal else ""
            raise ModelError(
                f"{self.model.name} refused to reply, or its provider filtered the reply, so "
                f"nothing of it was used. Reword the task, or use another model.{said}"
            )
        self.last_reply = reply
        return reply

    async def _complete_and_count(
        self, request: AskModel, scope: CancelScope, attempts: Attempts
    ) -> Reply:
        started = time.monotonic()
        try:
            reply = await self._complete(request, scope, attempts)
        except BaseException as error:
            why = "The time budget ran out." if scope.expired else describe_error(error, scope)
            await self.log.count_failed(
                request, attempts.unanswered, why, time.monotonic() - started
            )
            raise
        duration = time.monotonic() - started
        if attempts.unanswered:
            await self.log.count_failed(request, attempts.unanswered, _TRIED_AGAIN, duration)
        await self.log.count(request, reply, duration)
        return reply

    async def _complete(self, request: AskModel, scope: CancelScope, attempts: Attempts) -> Reply:
        complete = functools.partial(
            self.model.complete, request.messages, request.tools, scope, attempts
        )
        attributes = tracing.of_model(self.model.name)
        with tracing.span("chat", attributes["gen_ai.request.model"], attributes) as span:
            if self._detach_model and is_blocking():
                reply = await scope.in_thread(lambda: block_on(complete()))
            else:
                reply = await complete()
            span.update(tracing.of_usage(reply.usage))
            span["gen_ai.response.finish_reasons"] = [_finish_reason(reply)]
        return reply

    @functools.cached_property
    def _overtime(self) -> CancelScope:
        """The last call, which extracts the answer, gets the time budget once more."""
        return CancelScope(self._caller, self.log.budget.time)

    async def _run_code(self, code: str) -> tuple[StepResult, list[str]] | None:
        async def emit_output(stream: str, text: str) -> None:
            await self.log.emit(Output(stream=stream, text=text))

        assert self.sandbox
        on_bytes = decoding(emit_output) if self.log.has_listeners else None
        step = functools.partial(self.sandbox.run_step, code, self.scope, on_bytes, self.toolbox)
        with tracing.tool_span("python") as span:
            result = await (self.pauser.around_step(step) if self.pauser else step())
            if result is None:
                return None
            if result.status != "ok":
                span["error.type"] = result.status
        return result, self.log.take_tool_notes(has_failed=result.status == "error")

    async def _check_outputs(self, request: CheckOutputs) -> dict[str, Any] | ValueError:
        with contextlib.ExitStack() as stack:
            if self.sandbox:
                stack.enter_context(self.sandbox.core.files.fetching_answers(self._caller))
            try:
                # It may wait for the guest or a validator, which must not hold up other runs.
                return await off_loop(request.check)
            except ValueError as problem:
                return problem

    async def _check_started(self) -> None:
        if self.sandbox:
            await self.sandbox.check_started(self.scope)

    async def _call_tool(self, request: CallTool) -> tuple[Any, Failure | None] | None:
        try:
            return await self.call_tool(Call(request.name, (), copy.deepcopy(request.arguments)))
        except Postponed:
            return None

    async def call_tool(
        self, call: Call, timeout: float | None = None
    ) -> tuple[Any, Failure | None]:
        """Return the result and the failure, of which one is None."""
        scope = CancelScope(self.scope, timeout) if timeout else self.scope
        detach = self._detach_tools or bool(timeout)
        try:
            return await self.toolbox.call(call, scope, detach=detach), None
        except Postponed:
            raise
        except Exception as error:
            return None, describe_failure(error)


def _advance(loop: Loop, outcome: Any) -> Request | Ending:
    try:
        return loop.send(outcome)
    except StopIteration as end:
        ending: Ending = end.value
        return ending


def describe_error(error: BaseException, scope: CancelScope) -> str:
    if isinstance(error, Cancelled) and scope.loop:
        return "CancelledError"  # As its caller sees it.
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _finish_reason(reply: Reply) -> str:
    """In OpenTelemetry's words."""
    if reply.refusal is not None:
        return "content_filter"
    if reply.cut_off:
        return "length"
    return "tool_calls" if reply.calls else "stop"
