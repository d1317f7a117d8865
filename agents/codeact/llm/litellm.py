"""Models behind litellm. This is the only module that imports it, and it does so on first use."""

import contextlib
import copy
import functools
import itertools
import operator
import os
import random
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from codeact.errors import ContextWindowError, ModelError
from codeact.llm.base import FunctionModel, Message, Model, ModelFunction, NativeCall, Reply
from codeact.prediction import Usage
from codeact_harness.common import CancelScope, DeadlineExceeded, in_thread, logged, printable

# Without these, importing litellm loads .env into the environment and downloads a price list.
_QUIET_IMPORT = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_import_lock = threading.Lock()

_ECHOED = ("thinking_blocks", "reasoning_content")
_MAX_WAIT = 60
_EXAMPLE = '"openai/gpt-4o-mini"'


class LM(Model):
    """A model by its litellm name. Other options, such as api_key, go to litellm as they are.

    `timeout` bounds a whole call, with its retries and the waits between them.
    """

    def __init__(
        self,
        name: str,
        *,
        timeout: float = 120,
        max_retries: int = 3,
        vision: bool | None = None,
        native_tools: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ModelError(f"A model's name must be text such as {_EXAMPLE}, not {name!r:.60}.")
        self.name = name.strip()
        self._vision = vision
        self._native_tools = native_tools
        self._retries = options.pop("num_retries", max_retries)
        # litellm's own retries reach only some providers, so they are done here for all.
        self._options = {**options, "model": self.name, "timeout": timeout, "max_retries": 0}

    def __repr__(self) -> str:
        return f"LM({self.name!r})"

    def _sees(self) -> bool:
        if self._vision is not None:
            return self._vision
        return bool(_litellm().supports_vision(self.name))

    def _calls_tools(self) -> bool:
        if self._native_tools is not None:
            return self._native_tools
        return bool(_litellm().supports_function_calling(self.name))

    def _complete(self, messages: list[Message], tools: Sequence[Any], scope: CancelScope) -> Reply:
        litellm, timeout = _litellm(), self._options["timeout"]
        # litellm's own timeout is for each read, so a server that drips would never reach it.
        seconds = timeout if isinstance(timeout, int | float) else None
        call, own = CancelScope(scope, seconds), CancelScope(timeout=seconds)
        complete = litellm.acompletion if scope.loop else litellm.completion
        for attempt in itertools.count():
            try:
                request = functools.partial(complete, **self._request(messages, tools))
                response = call.settle(call.call(request))
                break
            except Exception as error:
                scope.check()
                CancelScope(scope, self._wait_or_raise(error, attempt, own.remaining)).wait()
        return self._reply(response)

    def _request(self, messages: list[Message], tools: Sequence[Any]) -> dict[str, Any]:
        # Copied, since litellm rewrites both for some providers.
        sent = {"messages": messages, **({"tools": list(tools)} if tools else {})}
        return {**self._options, **copy.deepcopy(sent)}

    def _reply(self, response: Any) -> Reply:
        if not getattr(response, "choices", None):
            raise ModelError(f"{self.name} sent no reply. Check api_base, and leave stream unset.")
        choice, tokens = response.choices[0], getattr(response, "usage", None)
        prices = [self._options.get(f"{side}_cost_per_token") for side in ("input", "output")]
        counts = [getattr(tokens, f"{side}_tokens", 0) or 0 for side in ("prompt", "completion")]
        cost = None
        if None not in prices:
            cost = sum(map(operator.mul, prices, counts))
        else:
            with logged(f"find the price of {self.name}", Exception):
                cost = _litellm().completion_cost(completion_response=response)
        return Reply(
            choice.message.content or "",
            cut_off=choice.finish_reason == "length",
            reasoning=getattr(choice.message, "reasoning_content", None) or "",
            usage=Usage(1, counts[0], counts[1], cost),
            calls=[
                NativeCall(call.id, call.function.name or "", call.function.arguments or "{}")
                for call in choice.message.tool_calls or ()
            ],
            echo={key: kept for key in _ECHOED if (kept := getattr(choice.message, key, None))},
        )

    def _wait_or_raise(self, error: Exception, attempt: int, remaining: float) -> float:
        remedy, transient = _diagnose(error)
        wait = min(_MAX_WAIT, 2**attempt) * random.uniform(0.5, 1)
        headers = getattr(error, "litellm_response_headers", None) or {}
        with contextlib.suppress(TypeError, ValueError):
            wait = min(_MAX_WAIT, max(0.0, float(headers.get("retry-after", ""))))
        if transient and attempt < self._retries and wait < remaining:
            return float(wait)
        detail = str(error).partition("\nTraceback")[0].strip()
        for name, secret in [*os.environ.items(), *self._options.items()]:
            if name.lower().endswith("api_key") and isinstance(secret, str) and len(secret) > 3:
                detail = detail.replace(secret, "***")
        tries = f" after {attempt + 1} tries" if attempt else ""
        # Not chained: the provider's error may quote the key.
        raise (ContextWindowError if _overflowed(error) else ModelError)(
            f"The call to {self.name} failed{tries}. {remedy}"
            + (f" Details: {printable(detail[:600])}" if detail else "")
        ) from None


def _overflowed(error: Exception) -> bool:
    # litellm goes by wording, and does not know every server's.
    return isinstance(error, _litellm().ContextWindowExceededError) or (
        getattr(error, "status_code", None) in (400, 413)
        and bool(re.search(r"context[ _](length|size|window)", str(error), re.IGNORECASE))
    )


def _diagnose(error: Exception) -> tuple[str, bool]:
    """Return the remedy, and whether trying again may help."""
    words = str(error).lower()
    status = getattr(error, "status_code", None)
    no_key = "missing credentials" in words or "api_key client option must be set" in words
    if status in (401, 403) or no_key:
        return (
            "The API key is missing or was refused: set the provider's variable, such as "
            "OPENAI_API_KEY, or pass LM(name, api_key=...).",
            False,
        )
    if _overflowed(error):
        return "The task is too long for it: give it fewer tools or smaller inputs.", False
    if status == 404 or "provider not provided" in words:
        return f"Check the model's name, which begins with its provider, as in {_EXAMPLE}.", False
    if status == 429:
        return "It is rate-limited or out of quota: wait, or raise LM(max_retries=...).", True
    if status == 408 or isinstance(error, DeadlineExceeded):
        return "It did not answer in time: raise LM(timeout=...).", True
    if isinstance(status, int) and status >= 500:
        return "Check that the server is up and that api_base is right.", True
    return "Check the options given to LM(...).", False


def _litellm() -> Any:
    """It is imported on a thread, where Ctrl-C cannot leave it half imported."""
    with _import_lock:
        importing = _importing()
    return importing.result()


@functools.cache
def _importing() -> Future[Any]:
    return in_thread(_import)


def _import() -> Any:
    added = {name: value for name, value in _QUIET_IMPORT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        import litellm
    finally:
        for name in added:
            del os.environ[name]
    litellm.suppress_debug_info = True  # or it prints a banner to stdout with each error
    return litellm


def as_model(lm: str | Model | ModelFunction | None) -> Model:
    if lm is None:
        lm = os.environ.get("CODEACT_MODEL", "").strip()
        if not lm:
            raise ModelError(
                f"No model is set. Pass lm={_EXAMPLE} or another litellm name, "
                "or put that name in CODEACT_MODEL."
            )
    if isinstance(lm, Model):
        return lm
    return FunctionModel(lm) if callable(lm) else LM(lm)
