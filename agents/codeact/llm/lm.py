"""A model behind litellm."""

import copy
import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from codeact.errors import ModelError
from codeact.llm import failures, responses
from codeact.llm.base import EXAMPLE, Attempts, FunctionModel, Message, Model, ModelFunction, Reply
from codeact.llm.litellm import litellm
from codeact.llm.providers import Provider, provider_of
from codeact.prediction import Usage
from codeact_harness.common import CancelScope, DeadlineExceeded


class LM(Model):
    """A model by its litellm name. Other options, such as api_key, go to litellm as they are.

    `timeout` bounds a whole call, with its retries and the waits between them. With `stream`, a run
    gives each reply as "delta" events while it comes.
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
        self._vision, self._native_tools, self._streams = vision, native_tools, bool(stream)
        self._takes_tools = native_tools is not False
        self._retries = options.pop("num_retries", max_retries)
        # litellm's own retries reach only some providers, so they are done here for all.
        self._options = {**options, "model": self.name, "timeout": timeout, "max_retries": 0}
        self._provider: Provider = provider_of(self.name, self._options)

    def __repr__(self) -> str:
        return f"LM({self.name!r})"

    def _sees(self) -> bool:
        return self._provider.sees() if self._vision is None else self._vision

    def _calls_tools(self) -> bool:
        return self._provider.calls_tools() if self._native_tools is None else self._native_tools

    def _complete(
        self,
        messages: list[Message],
        tools: Sequence[Any],
        scope: CancelScope,
        attempts: Attempts | None = None,
    ) -> Reply:
        attempts, timeout, streams = attempts or Attempts(), self._options["timeout"], self._streams
        litellm()  # off the call's clock
        # litellm's own timeout is for each read, so a server that drips would never reach it.
        seconds = timeout if isinstance(timeout, int | float) else None
        call, own = CancelScope(scope, seconds), CancelScope(timeout=seconds)
        spent = Usage()
        for number in itertools.count():
            # Copied, since litellm rewrites both for some providers.
            sent = {"messages": messages, **({"tools": list(tools)} if tools else {})}
            request = {**self._options, **copy.deepcopy(sent)}
            request = self._provider.adapt(request, goes_on=attempts.goes_on)
            scope.check()
            attempts.begin()
            try:
                response = self._send(request, call, attempts if streams else None)
                reply = responses.read(response, self._provider)
            except Exception as error:
                if not isinstance(error, DeadlineExceeded) and not attempts.has_streamed:
                    attempts.answered()
                scope.check()
                if streams and failures.refuses_streams(error):
                    streams = False
                    continue
                CancelScope(scope, self._wait_or_raise(error, number, own.remaining)).wait()
            else:
                attempts.answered()
                spent += reply.usage
                has_content = reply.text or reply.calls or reply.reasoning or reply.cut_off
                if streams and not has_content and reply.refusal is None:
                    streams = False  # it may be a refusal, which litellm leaves out of a stream
                    continue
                if self._streams and not streams:
                    attempts.piece(reply.text, reply.reasoning)
                return dataclasses.replace(reply, usage=spent)
        raise AssertionError

    def _send(self, request: dict[str, Any], call: CancelScope, listener: Attempts | None) -> Any:
        if listener:
            return call.call(lambda: responses.stream(request, listener, call))
        complete = litellm().acompletion if call.loop else litellm().completion
        return call.settle(call.call(functools.partial(complete, **request)))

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
