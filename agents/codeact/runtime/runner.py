"""One call of an agent: it does what the agent's loop asks for, with or without an event loop."""

import asyncio
import contextlib
import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codeact.errors import ContextWindowError
from codeact.events import End, Event, Start
from codeact.llm.base import Message, Model, Reply
from codeact.prediction import Prediction
from codeact.runtime import tracing
from codeact.runtime.effects import AskModel, CallTool, Loop, NextTurn, Request, RunCode
from codeact.runtime.guests import Guests
from codeact.runtime.run_log import RunLog
from codeact_harness.common.threads import await_thread
from codeact_harness.tools.limits import Caller
from codeact_harness.tools.tool import Tool
from codeact_harness.tools.toolbox import Call, Failure, Toolbox, describe_failure


class Cancelled(BaseException):
    """Nobody waits for this run any more."""


class Run:
    guests: Guests | None = None

    def __init__(self, start: Start, model: Model, tools: Mapping[str, Tool], log: RunLog) -> None:
        self.inputs = start.inputs
        self.model = model
        self.log = log
        self.toolbox = Toolbox(tools, log.watch_tool)
        self._start = start
        self._caller = Caller(deadline=log.deadline)
        self._prediction: Prediction | None = None

    def drive(self, prepare: Callable[["Run"], Loop]) -> Prediction:
        with self._running():
            self.toolbox.check_not_blocked()
            loop, outcome = prepare(self), None
            while not isinstance(request := self._advance(loop, outcome), Prediction):
                outcome = self._do(request)
            return request

    async def adrive(self, prepare: Callable[["Run"], Loop]) -> Prediction:
        self._caller.loop = asyncio.get_running_loop()
        with self._running():
            loop, outcome = await await_thread(lambda: prepare(self)), None
            while not isinstance(request := self._advance(loop, outcome), Prediction):
                outcome = await self._ado(request)
            return request

    def use(self, guests: Guests) -> Guests:
        self.guests = guests
        if self._caller.closed:
            guests.close()
        return guests

    def cancel(self) -> None:
        """From any thread. A call to the model that is under way is not waited for."""
        self._caller.close()
        if self.guests:
            self.guests.close()

    def _advance(self, loop: Loop, outcome: object) -> AskModel | RunCode | CallTool | Prediction:
        """Take the loop to its next request that needs waiting for."""
        log = self.log
        try:
            while not self._caller.closed:
                request: Request = loop.send(outcome)
                if isinstance(request, Event):
                    log.emit(request)
                    outcome = None
                elif isinstance(request, NextTurn):
                    outcome = log.within_budget()
                    log.step += outcome
                elif isinstance(request, RunCode) and log.time_is_up:
                    outcome = None
                else:
                    return request
            raise Cancelled
        except StopIteration as end:
            outputs, why = end.value
        if self.guests:
            self.guests.check()
        self._prediction = Prediction(outputs, log.history, log.usage, why)
        return self._prediction

    def _do(self, request: AskModel | RunCode | CallTool) -> Any:
        if isinstance(request, CallTool):
            return self._call_tool(request)
        if isinstance(request, RunCode):
            assert self.guests
            with self._stepping() as span:
                return self._stepped(span, self.guests.run(request.code, request.variables))
        try:
            with self._asking(request) as (messages, answered):
                return answered(self.model._complete(messages, request.tools))
        except ContextWindowError as error:
            return error

    async def _ado(self, request: AskModel | RunCode | CallTool) -> Any:
        if isinstance(request, CallTool):
            return await await_thread(lambda: self._call_tool(request))
        if isinstance(request, RunCode):
            assert self.guests
            with self._stepping() as span:
                return self._stepped(span, await self.guests.arun(request.code, request.variables))
        try:
            with self._asking(request) as (messages, answered):
                return answered(await self.model._acomplete(messages, request.tools))
        except ContextWindowError as error:
            return error

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        log, name, failure = self.log, self._start.agent, None
        attributes = {"gen_ai.agent.name": name, "gen_ai.conversation.id": log.id}
        with tracing.span(
            "invoke_agent", name, attributes | tracing.of_model(self.model.name)
        ) as span:
            try:
                log.emit(self._start)
                yield
            except BaseException as error:
                failure = f"{type(error).__name__}: {error}".removesuffix(": ")
                vars(error)["history"] = log.history
                raise
            finally:
                self.cancel()
                span.update(tracing.of_usage(log.usage))
                log.emit(End(prediction=self._prediction, error=failure, usage=log.usage))

    @contextlib.contextmanager
    def _asking(
        self, request: AskModel
    ) -> Iterator[tuple[list[Message], Callable[[Reply], Reply]]]:
        *earlier, last = messages = request.messages
        if request.images and self.model._sees():
            parts = [{"type": "text", "text": last["content"]}, *request.images]
            messages = [*earlier, {**last, "content": parts}]
        started, attributes = time.monotonic(), tracing.of_model(self.model.name)
        with tracing.span("chat", attributes["gen_ai.request.model"], attributes) as span:

            def answered(reply: Reply) -> Reply:
                reason = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
                span.update(
                    tracing.of_usage(reply.usage), **{"gen_ai.response.finish_reasons": [reason]}
                )
                self.log.count(request.messages, reply, time.monotonic() - started)
                return reply

            yield messages, answered

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[tracing.Attributes]:
        assert self.guests
        with contextlib.ExitStack() as stack:
            if (remaining := self.log.deadline - time.monotonic()) < threading.TIMEOUT_MAX:
                alarm = threading.Timer(remaining, self.guests.interrupt)
                stack.callback(alarm.cancel)
                alarm.start()
            yield stack.enter_context(tracing.tool_span("python"))

    def _stepped(self, span: tracing.Attributes, result: Any) -> Any:
        if result.status != "ok":
            span["error.type"] = result.status
        return result, self.log.take_tool_failures()

    def _call_tool(self, request: CallTool) -> tuple[Any, Failure | None]:
        call = Call(request.name, (), copy.deepcopy(request.arguments))
        try:
            return self.toolbox.call(call, self._caller), None
        except Exception as error:
            return None, describe_failure(error)
