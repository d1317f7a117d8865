"""Asks the person at an MCP client, by elicitation.

Before the protocol's version 2026-07-28, a server asks in the middle of a call. From then on it
returns its questions, and the client calls again with the answers. The step waits meanwhile.
"""

import asyncio
import contextvars
import secrets
from typing import Any

from mcp import types
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from codeact_harness.results import StepResult
from codeact_harness.sandbox import Sandbox
from codeact_harness.tools import MAX_SHOWN, TOO_LONG, show_call

_NO_FIELDS: Any = {"type": "object", "properties": {}}
# The SDKs' clients give up after so many.
_MAX_ROUNDS = 10
# A fan-out's questions come within this many seconds, and then share a round.
_GATHERING = 0.1
_CANNOT_ASK = (
    "this MCP client cannot ask its user, as it has no elicitation. The user can start "
    "`codeact mcp` with --ask none to do without approvals"
)

_current: contextvars.ContextVar["_Step"] = contextvars.ContextVar("step")


async def ask_client(name: str, arguments: dict[str, Any]) -> bool | str:
    call = show_call(name, arguments)
    if len(call) > MAX_SHOWN:
        return TOO_LONG
    return await _current.get().ask(f"Code in the sandbox wants to make this call:\n\n{call}")


class Steps:
    """A call that brings answers goes on with its step, and never runs the code again."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._unanswered: dict[str, _Step] = {}

    async def run(self, code: str, context: Context) -> StepResult | types.InputRequiredResult:
        if context.request_state is None and not context.input_responses:
            self.drop_unanswered()
            step = _Step(self._sandbox, code, context)
        elif waiting := self._unanswered.pop(context.request_state or "", None):
            step = waiting
            step.answer(context.input_responses or {})
        else:
            raise ToolError("That step was stopped. Calls that waited for approval did not run.")
        try:
            if not (questions := await step.next_questions()):
                return step.task.result()
        except asyncio.CancelledError:
            step.task.cancel()
            raise
        state = secrets.token_hex(16)
        self._unanswered[state] = step
        return types.InputRequiredResult(input_requests=questions, request_state=state)

    def drop_unanswered(self) -> None:
        """The client has gone on to something else, and such a step would hold that up."""
        while self._unanswered:
            self._unanswered.popitem()[1].task.cancel()


class _Step:
    def __init__(self, sandbox: Sandbox, code: str, context: Context) -> None:
        self._context = context
        self._rounds = 0
        self._questions: dict[str, tuple[str, asyncio.Future[Any]]] = {}
        self._has_news = asyncio.Event()
        own = contextvars.copy_context()
        own.run(_current.set, self)
        self.task = asyncio.create_task(sandbox.arun(code), context=own)
        self.task.add_done_callback(lambda _: self._has_news.set())

    async def ask(self, message: str) -> bool | str:
        session = self._context.session
        capabilities = self._context.client_capabilities
        forms = capabilities and capabilities.elicitation
        if not forms or (forms.url is not None and forms.form is None):
            return _CANNOT_ASK
        if session.can_send_request:
            reply = await session.elicit_form(message, _NO_FIELDS, self._context.request_id)
        else:
            answered = asyncio.get_running_loop().create_future()
            key = secrets.token_hex(8)
            self._questions[key] = message, answered
            self._has_news.set()
            try:
                reply = await answered
            finally:
                del self._questions[key]
        if reply is None:
            return f"one step can ask {_MAX_ROUNDS} times in a row. Make this call in another"
        return getattr(reply, "action", None) == "accept" or "the user said no"

    def answer(self, replies: dict[str, Any]) -> None:
        for key, (_, answered) in self._open().items():
            if key in replies:
                answered.set_result(replies[key])

    async def next_questions(self) -> dict[str, Any]:
        """There are none once the step has ended."""
        while not self.task.done():
            if not self._open():
                self._has_news.clear()
                await self._has_news.wait()
            elif self._rounds == _MAX_ROUNDS:
                self.answer(dict.fromkeys(self._questions))
            else:
                await asyncio.sleep(_GATHERING)
                if questions := self._open():
                    self._rounds += 1
                    return {key: _request(message) for key, (message, _) in questions.items()}
        return {}

    def _open(self) -> dict[str, tuple[str, "asyncio.Future[Any]"]]:
        return {key: one for key, one in self._questions.items() if not one[1].done()}


def _request(message: str) -> types.ElicitRequest:
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(message=message, requested_schema=_NO_FIELDS)
    )
