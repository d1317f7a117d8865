"""From litellm's response, whole or in pieces, to a Reply."""

import secrets
from collections.abc import Iterable
from typing import Any

from codeact.llm.base import Attempts, NativeCall, Reply
from codeact.llm.failures import BrokenReply
from codeact.llm.litellm import litellm
from codeact.llm.providers import Provider
from codeact.prediction import Usage
from codeact_harness.common import CancelScope, logged

_ECHOED = ("thinking_blocks", "reasoning_content", "reasoning_items", "reasoning_details")


def read(response: Any, provider: Provider) -> Reply:
    if not getattr(response, "choices", None):
        raise BrokenReply("it had no choices")
    choice = response.choices[0]
    message, extras = choice.message, _extras(choice.message)
    if _extras(choice).get("native_finish_reason") == "error":  # litellm calls that "stop"
        raise BrokenReply(str(_extras(choice).get("error") or "it ended with an error"))
    is_filtered = choice.finish_reason == "content_filter"
    echo = {key: kept for key in _ECHOED if (kept := _field(message, key))}
    if signatures := extras.get("thought_signatures"):
        echo["provider_specific_fields"] = {"thought_signatures": signatures}
    return Reply(
        message.content or "",
        cut_off=choice.finish_reason == "length",
        reasoning=getattr(message, "reasoning_content", None) or "",
        usage=_usage(response, provider),
        calls=[_call(call) for call in message.tool_calls or ()],
        echo=echo,
        refusal=str(_field(message, "refusal") or "")
        if is_filtered
        else _field(message, "refusal"),
    )


def stream(request: dict[str, Any], listener: Attempts, scope: CancelScope) -> Any:
    """Tell `listener` each piece, and return the response that they add up to."""
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks, pieces = [], litellm().completion(**{**options, **request})
    try:
        for chunk in pieces:
            scope.check()
            chunks.append(chunk)
            for delta in _deltas([chunk]):
                for call in delta.tool_calls or ():
                    if (
                        call.function.name and not call.id
                    ):  # Ollama's with no arguments would be lost
                        call.id = f"call_{secrets.token_hex(8)}"
                listener.piece(delta.content or "", _field(delta, "reasoning_content") or "")
    finally:
        with logged("close a model's stream", Exception):
            getattr(pieces.completion_stream, "close", lambda: None)()
    # litellm makes up a "stop" for a stream that just ends.
    if not (pieces.received_finish_reason or pieces.intermittent_finish_reason):
        raise BrokenReply("the stream ended before the reply did")
    response = litellm().stream_chunk_builder(chunks, messages=request["messages"])
    if response and response.choices:
        message, deltas = response.choices[0].message, list(_deltas(chunks))
        details = _joined(
            one for delta in deltas for one in _field(delta, "reasoning_details") or ()
        )
        message.provider_specific_fields = {**_extras(message), "reasoning_details": details}
    return response


def _deltas(chunks: Iterable[Any]) -> Iterable[Any]:
    return (choice.delta for chunk in chunks for choice in chunk.choices[:1])


def _joined(details: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams one block of reasoning as many, with the signature in the last."""
    whole: list[dict[str, Any]] = []
    for part in details:
        last = whole[-1] if whole else {}
        is_more = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if is_more and (
            key := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
                part.get("type", "")
            )
        ):
            text = (last.get(key) or "") + (part.get(key) or "")
            last.update({name: item for name, item in part.items() if item}, **{key: text})
        else:
            whole.append(dict(part))
    return whole


def _call(call: Any) -> NativeCall:
    extra = {"extra_content": found} if (found := _field(call, "extra_content")) else {}
    return NativeCall(call.id, call.function.name or "", call.function.arguments or "{}", extra)


def _usage(response: Any, provider: Provider) -> Usage:
    tokens = getattr(response, "usage", None)
    prompt, completion = (
        getattr(tokens, f"{side}_tokens", 0) or 0 for side in ("prompt", "completion")
    )
    cached = getattr(getattr(tokens, "prompt_tokens_details", None), "cached_tokens", 0) or 0
    counted = Usage(1, prompt, completion, None, cached)
    return Usage(1, prompt, completion, provider.cost(response, counted), cached)


def _extras(part: Any) -> dict[str, Any]:
    return getattr(part, "provider_specific_fields", None) or {}


def _field(part: Any, name: str) -> Any:
    return getattr(part, name, None) or _extras(part).get(name)
