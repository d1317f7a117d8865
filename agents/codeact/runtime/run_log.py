"""One run's history, spending and events."""

import contextlib
import contextvars
import copy
import dataclasses
import math
import secrets
import threading
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from codeact.budget import Budget
from codeact.errors import ModelError, NoAnswerError
from codeact.events import Approval, Delta, End, Event, ModelCall, Nested, Observation, ToolUse
from codeact.messages import Reply
from codeact.models.base import Model
from codeact.prediction import HistoryEntry, Usage
from codeact.prompting import prompts
from codeact.runtime import tracing
from codeact.runtime.effects import AskModel
from codeact.runtime.prompt_log import PromptLog, as_plain
from codeact_harness.common import logger
from codeact_harness.sandbox import CallWatcher
from codeact_harness.tools import Call, Question, describe_failure
from codeact_proto.preview import shorten

Listener = Callable[[Event], object]
AsyncListener = Callable[[Event], Awaitable[None]]

_CHARACTERS_PER_TOKEN = 4
# Code may call a failing tool thousands of times, and the model needs only the gist.
_MAX_FAILURES = 5
_MAX_RESULTS = 3
_MAX_TRACEBACK = 20_000
_OUR_PACKAGES = ("codeact", "codeact_harness", "asyncio", "concurrent", "contextlib")

MAX_DEPTH = 4
MAX_SUB_RUNS = 20_000


@dataclasses.dataclass(frozen=True)
class _ToolCall:
    log: "RunLog"
    tool: str
    step: int

    async def pass_on(self, event: Event) -> None:
        """To the run that made this call, from one that the call began."""
        if not isinstance(event, Delta):
            await self.log.emit(Nested(tool=self.tool, event=event), self.step)


_tool_call: contextvars.ContextVar[_ToolCall | None]
_tool_call = contextvars.ContextVar("tool_call", default=None)


def callers_model() -> Model | None:
    """That of the run whose tool is being called."""
    call = _tool_call.get()
    return call.log.model if call else None


class RunLog:
    """The run whose tool started this one gets its events too, and is charged what it spends."""

    def __init__(
        self,
        listeners: Sequence[AsyncListener],
        budget: Budget,
        history: list[HistoryEntry],
        model: Model,
    ) -> None:
        call = _tool_call.get()
        self.callers: list[RunLog] = [call.log, *call.log.callers] if call else []
        if call and call.log.has_listeners:
            listeners = [*listeners, call.pass_on]
        self.model = model
        self.id = secrets.token_hex(8)
        self.step = 0
        self.history = history
        self.usage = Usage()
        self._earlier_usage = Usage()
        self.has_listeners: bool = bool(listeners)
        self._listeners = listeners
        self.budget = budget
        self.calls: CallWatcher | None = None
        """Those of the turn under way, if somebody will ask what became of them."""
        self._spending = threading.Lock()
        self._tokens = 0
        self._prompts = PromptLog()
        self._failures: dict[str, None] = {}
        self._results: dict[str, str] = {}
        self._sub_runs = 0
        if self.callers:
            self.callers[-1].admit_sub_run(depth=len(self.callers))

    def admit_sub_run(self, depth: int) -> None:
        """This is the outermost run, which counts all that are beneath it."""
        if depth > MAX_DEPTH:
            raise NoAnswerError(f"Sub-agents may be {MAX_DEPTH} deep. Do this work without one.")
        with self._spending:
            if self._sub_runs >= MAX_SUB_RUNS:
                raise NoAnswerError(
                    f"One run may have {MAX_SUB_RUNS:,} runs of sub-agents. Split the task."
                )
            self._sub_runs += 1

    def go_on_from(self, step: int, history: Sequence[HistoryEntry], usage: Usage) -> None:
        """This run resumes a call that was paused in that step."""
        self.step = step
        self.history += history
        self._earlier_usage = usage
        self._tokens = usage.total_tokens

    @property
    def whole_usage(self) -> Usage:
        """With that of the runs that it resumes."""
        return self._earlier_usage + self.usage

    async def emit(self, event: Event, step: int | None = None) -> None:
        if isinstance(event, Observation):
            self.history.append(event.entry)
        if not self.has_listeners:
            return
        event = dataclasses.replace(event, run=self.id, step=step or self.step)
        for listener in self._listeners:
            await listener(event)

    def within_budget(self) -> bool:
        budget = self.budget
        cost = self.whole_usage.cost
        if budget.cost and cost is None:
            raise ModelError(
                "The budget has a cost, and the model's price is unknown. Budget tokens instead, "
                "or give LM(...) an input_cost_per_token and an output_cost_per_token."
            )
        return not (
            self._tokens >= (budget.tokens or math.inf) or (cost or 0) >= (budget.cost or math.inf)
        )

    @property
    def needs_price(self) -> bool:
        return any(log.budget.cost for log in (self, *self.callers))

    def check_callers(self) -> None:
        """Not even a last call may pass their budgets, or each of a hundred runs would make one."""
        if not all(caller.within_budget() for caller in self.callers):
            raise NoAnswerError("The budget of the run whose tool called this agent is spent.")

    async def count(self, request: AskModel, reply: Reply, duration: float) -> None:
        tokens = reply.usage.total_tokens
        if not tokens:  # the model does not say
            characters = sum(len(str(message["content"])) for message in request.messages)
            tokens = (characters + len(reply.text)) // _CHARACTERS_PER_TOKEN
        self._spend(reply.usage, tokens)
        await self._report(
            request, ModelCall(reply=reply.text, usage=reply.usage, duration=duration)
        )

    async def count_failed(
        self, request: AskModel, abandoned: int, why: str, duration: float
    ) -> None:
        """`abandoned` is the number of tries that the provider may have begun to answer."""
        usage = Usage(abandoned, abandoned_calls=abandoned)
        self._spend(usage, 0)
        await self._report(request, ModelCall(reply="", usage=usage, duration=duration, error=why))

    async def _report(self, request: AskModel, call: ModelCall) -> None:
        if not self.has_listeners:
            return
        repeated, messages = self._prompts.add(request.messages)
        tools = [] if repeated else as_plain(request.tools)
        await self.emit(
            dataclasses.replace(call, repeated=repeated, messages=messages, tools=tools)
        )

    def _spend(self, usage: Usage, tokens: int) -> None:
        for log in (self, *self.callers):
            log.add_usage(usage, tokens)

    def add_usage(self, usage: Usage, tokens: int) -> None:
        with self._spending:
            self.usage += usage
            self._tokens += tokens

    @contextlib.asynccontextmanager
    async def watch_tool(self, call: Call) -> AsyncIterator[None]:
        args = call.args
        kwargs = call.kwargs
        if self.has_listeners:  # the tool may change them
            args, kwargs = copy.deepcopy((args, kwargs))
        step = self.step
        started = time.monotonic()
        failure = None
        where = ""
        watching = self.calls.watching(call) if self.calls else contextlib.nullcontext()
        token = _tool_call.set(_ToolCall(self, call.name, step))
        try:
            with tracing.tool_span(call.name), watching:
                yield
        except BaseException as error:
            failure = describe_failure(error)
            if self.has_listeners:
                where = _traceback_of(error)
            has_room = len(self._failures) < _MAX_FAILURES
            if has_room and step == self.step and not call.is_postponed:
                self._failures[prompts.tool_failure(call.name, failure)] = None
            raise
        else:
            is_new = call.name not in self._results and len(self._results) < _MAX_RESULTS
            if is_new and step == self.step and call.result is not None:
                self._results[call.name] = prompts.tool_returned(call.name, call.result)
        finally:
            _tool_call.reset(token)
            if self.has_listeners and not call.is_postponed:
                used = ToolUse(
                    name=call.name,
                    args=args,
                    kwargs=kwargs,
                    result=call.result,
                    error=failure,
                    traceback=where,
                    duration=time.monotonic() - started,
                )
                await self.emit(used, step)

    async def report_question(self, question: Question) -> None:
        if self.has_listeners:
            try:  # a listener must not be able to change what will run
                arguments = copy.deepcopy(question.arguments)
            except Exception:
                arguments = dict(question.arguments)
            await self.emit(Approval(**{**vars(question), "arguments": arguments}))

    def take_tool_notes(self, *, has_failed: bool) -> list[str]:
        """A step that failed may have lost, or misread, what its tools returned."""
        results = list(self._results.values()) if has_failed else []
        notes = [*results, *self._failures]
        self._results = {}
        self._failures = {}
        return notes


def _traceback_of(error: BaseException) -> str:
    """From the tool's own first frame on. Empty if we raised it, as for a wrong argument."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").split(".")[0] in _OUR_PACKAGES:
        frames = frames.tb_next
    if frames is None:
        is_refusal = isinstance(error, PermissionError)  # An `approve` that raised is its cause.
        return _traceback_of(error.__cause__) if is_refusal and error.__cause__ else ""
    return shorten("".join(traceback.format_exception(type(error), error, frames)), _MAX_TRACEBACK)


class OneAtATime:
    """Its listener need not be thread-safe, and gets nothing after `End`. Failures are logged."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._has_ended = False
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if self._has_ended:  # A tool that was given up on may still return.
                return
            self._has_ended = isinstance(event, End)
            try:
                self._listener(event)
            except Exception:
                logger.exception("a run's event could not be delivered")
