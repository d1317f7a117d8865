"""A model behind litellm."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from codeact.errors import ModelError
from codeact.messages import Message, Reply
from codeact.models import failures, responses
from codeact.models.base import EXAMPLE, Attempts, FunctionModel, Model, ModelFunction
from codeact.models.early_stop import EarlyStop, has_whole_code
from codeact.models.litellm import begin_import
from codeact.models.providers import Provider, provider_of
from codeact.prediction import Usage
from codeact_harness.common import CancelScope, DeadlineExceeded, block_on, compute, is_blocking


class LM(Model):
    """A model, by its litellm name.

        LM("anthropic/claude-sonnet-4-5", temperature=0)
        LM("openai/my-model", api_base="http://127.0.0.1:8080/v1", api_key="none")

    Args:
        name: The provider and the model, such as "openai/gpt-5.4-mini".
        timeout: Seconds for a whole call, with its retries and waits.
        max_retries: For rate limits, server errors and replies that break off.
        vision: Whether it can see images. None asks litellm.
        native_tools: Whether it can call tools natively. None asks litellm.
        stream: Give each reply as `Delta` events while it comes.
        options: They go to litellm as they are, such as `api_key` and `temperature`.

    Raises:
        ModelError: The name is not text.
        ConfigError: Another argument is wrong.
    """

    def __init__(
        self,
        name: str,
        *,
        timeout: float = 600,
        max_retries: int = 3,
        vision: bool | None = None,
        native_tools: bool | None = None,
        stream: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ModelError(f'A model\'s name must be text such as "{EXAMPLE}", not {name!r:.60}.')
        self.name = name.strip()
        self._vision = vision
        self._native_tools = native_tools
        self._streams = bool(stream)
        self.takes_tools = native_tools is not False
        self._retries = max_retries
        # litellm's own retries reach only some providers, so they are done here for all.
        self._options = {**options, "model": self.name, "timeout": timeout, "max_retries": 0}
        self._provider: Provider = provider_of(self.name, self._options)
        self._early_stop = EarlyStop()
        self._takes_reasoning = True

    def __repr__(self) -> str:
        return f"LM({self.name!r})"

    def sees(self) -> bool:
        return self._provider.sees() if self._vision is None else self._vision

    def calls_tools(self) -> bool:
        return self._provider.calls_tools() if self._native_tools is None else self._native_tools

    async def complete(
        self,
        messages: list[Message],
        tools: Sequence[Any],
        scope: CancelScope,
        attempts: Attempts | None = None,
    ) -> Reply:
        attempts = attempts or Attempts()
        await scope.result(begin_import())  # off the call's clock
        # litellm's own timeout is for each read, so a server that drips would never reach it.
        timeout = self._options["timeout"]
        seconds = timeout if isinstance(timeout, int | float) else None
        call = CancelScope(scope, seconds)
        own = CancelScope(timeout=seconds)
        stops_early = attempts.may_stop_early and self._early_stop.is_due
        streams = self._streams or stops_early
        spent = Usage()
        for number in itertools.count():
            request = await compute(functools.partial(self._request, messages, tools, attempts))
            scope.check()
            attempts.begin()
            try:
                if streams:
                    reply = await self._stream(request, call, attempts, stops_early)
                else:
                    reply = await responses.whole(request, self._provider, call)
            except Exception as error:
                if not isinstance(error, DeadlineExceeded) and not attempts.has_streamed:
                    attempts.answered()
                scope.check()
                if streams and self._blames_the_stream(error):
                    streams = False
                elif self._takes_reasoning and failures.refuses_reasoning(error):
                    self._takes_reasoning = False
                else:
                    pause = self._wait_or_raise(error, number, own.remaining)
                    await CancelScope(scope, pause).wait()
                continue

            attempts.answered()
            spent += reply.usage
            has_content = reply.text or reply.calls or reply.reasoning or reply.cut_off
            if streams and not has_content and reply.refusal is None:
                streams = False  # it may be a refusal, which litellm leaves out of a stream
                continue
            if self._streams and not streams:
                await attempts.piece(reply.text, reply.reasoning)
            if attempts.may_stop_early:
                reply = self._learn(reply)
            return dataclasses.replace(reply, usage=spent)
        raise AssertionError

    def _request(
        self, messages: list[Message], tools: Sequence[Any], attempts: Attempts
    ) -> dict[str, Any]:
        # Copied, since litellm rewrites both for some providers.
        request = {**self._options, "messages": copy.deepcopy(messages)}
        if tools:
            request["tools"] = copy.deepcopy(list(tools))
        if not self._takes_reasoning:
            for message in request["messages"]:
                message.pop("reasoning_content", None)
        return self._provider.adapt(request, goes_on=attempts.goes_on)

    async def _stream(
        self, request: dict[str, Any], call: CancelScope, attempts: Attempts, stops_early: bool
    ) -> Reply:
        async def on_piece(text: str, reasoning: str) -> None:
            await attempts.piece(text, reasoning, is_shown=self._streams)

        read = functools.partial(
            responses.streamed, request, self._provider, call, on_piece, stops_early=stops_early
        )
        if is_blocking():
            return await call.in_thread(lambda: block_on(read()))
        return await call.settle(read())

    def _blames_the_stream(self, error: Exception) -> bool:
        """A stream that the user did not ask for must not be why a call fails."""
        failure = failures.diagnose(error)
        if failures.refuses_streams(error) or (not self._streams and failure is failures.UNKNOWN):
            self._early_stop.give_up()
            return True
        return not self._streams and failure in (failures.BROKEN, failures.SERVER_ERROR)

    def _learn(self, reply: Reply) -> Reply:
        """The token limit does no harm to a reply that we would have stopped sooner."""
        self._early_stop.learn(reply)
        if reply.usage.cost and not self._provider.has_price():
            self._early_stop.give_up()  # Only the end of a stream would tell its cost.
        if reply.cut_off and self._early_stop.is_due and has_whole_code(reply.text):
            return dataclasses.replace(reply, cut_off=False)
        return reply

    def _wait_or_raise(self, error: Exception, number: int, remaining: float) -> float:
        failure = failures.diagnose(error)
        wait = failures.wait_after(error, number)
        if failure.is_transient and number < self._retries and wait < remaining:
            return wait
        tries = f" after {number + 1} tries" if number else ""
        remedy = self._provider.overflow_remedy if failure is failures.OVERFLOW else ""
        detail = failures.detail(error, [*os.environ.items(), *self._options.items()])
        # Not chained: the provider's error may quote the key.
        raise failure.kind(
            f"The call to {self.name} failed{tries}. {remedy or failure.remedy}"
            + (f" Details: {detail}" if detail else "")
        ) from None


def as_model(lm: str | Model | ModelFunction | None, **options: Any) -> Model:
    """The `options` are for one that is given by name."""
    if lm is None:
        lm = os.environ.get("CODEACT_MODEL", "").strip()
        if not lm:
            raise ModelError(
                f'No model is set. Pass lm="{EXAMPLE}" or another litellm name, '
                "or put that name in CODEACT_MODEL."
            )
    if isinstance(lm, Model):
        return lm
    return FunctionModel(lm) if callable(lm) else LM(lm, **options)
