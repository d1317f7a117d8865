"""One request to litellm, and its response, whole or in pieces, as a Reply."""

import dataclasses
import functools
import secrets
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from codeact.messages import NativeCall, Reply
from codeact.models import refusals
from codeact.models.early_stop import StreamWatch
from codeact.models.failures import BrokenReply
from codeact.models.litellm import litellm
from codeact.models.providers import Provider
from codeact.prediction import Usage
from codeact_harness.common import CancelScope, compute, is_blocking, logged

_ECHOED = ("thinking_blocks", "reasoning_content", "reasoning_items", "reasoning_details")


async def whole(request: dict[str, Any], provider: Provider, scope: CancelScope) -> Reply:
    complete = litellm().completion if is_blocking() else litellm().acompletion
    with refusals.raw_bodies() as bodies:
        response = await scope.call(functools.partial(complete, **request), detach=True)
    return await compute(lambda: _read(response, provider, refusals.in_bodies(bodies)))


async def streamed(
    request: dict[str, Any],
    provider: Provider,
    scope: CancelScope,
    on_piece: Callable[[str, str], Awaitable[None]],
    *,
    stops_early: bool,
) -> Reply:
    """Tell `on_piece` each piece of text and reasoning, and return the reply that they make."""
    options = {"stream": True, "stream_options": {"include_usage": True}}
    pieces = await _open_stream({**options, **request})
    stream = pieces.completion_stream
    chunks = []
    watch = StreamWatch()
    has_stopped = False
    try:
        while not has_stopped:
            chunk = next(pieces, None) if is_blocking() else await anext(pieces, None)
            if chunk is None:
                break
            scope.check()
            chunks.append(chunk)
            for delta in _deltas([chunk]):
                _name_calls(delta)
                await on_piece(delta.content or "", _field(delta, "reasoning_content") or "")
                has_stopped = stops_early and watch.is_past_its_code(delta.content or "")
    finally:
        await _close_stream(pieces)

    if has_stopped:
        chunks[-1].usage = await compute(lambda: _estimate(request["messages"], watch.text))
    elif not (pieces.received_finish_reason or pieces.intermittent_finish_reason):
        # litellm makes up a "stop" for a stream that just ends.
        raise BrokenReply("the stream ended before the reply did")
    refusal = refusals.in_stream(stream)
    reply = await compute(lambda: _read(_put_together(chunks, request), provider, refusal))
    usage = dataclasses.replace(reply.usage, estimated_calls=int(has_stopped))
    return dataclasses.replace(reply, usage=usage)


async def _open_stream(request: dict[str, Any]) -> Any:
    if is_blocking():
        return litellm().completion(**request)
    return await litellm().acompletion(**request)


async def _close_stream(pieces: Any) -> None:
    with logged("close a model's stream", Exception):
        if is_blocking():
            getattr(pieces.completion_stream, "close", lambda: None)()
        else:
            await pieces.aclose()


def _read(response: Any, provider: Provider, refusal: str | None) -> Reply:
    if not getattr(response, "choices", None):
        raise BrokenReply("it had no choices")
    choice = response.choices[0]
    message = choice.message
    extras = _extras(choice.message)
    if _extras(choice).get("native_finish_reason") == "error":  # litellm calls that "stop"
        raise BrokenReply(str(_extras(choice).get("error") or "it ended with an error"))
    if refusal is None:
        refusal = _field(message, "refusal")
    if refusal is None and choice.finish_reason == "content_filter":
        refusal = ""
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
        refusal=refusal,
    )


def _name_calls(delta: Any) -> None:
    """Ollama gives a call no id, and one with no arguments would then be lost."""
    for call in delta.tool_calls or ():
        if call.function.name and not call.id:
            call.id = f"call_{secrets.token_hex(8)}"


def _estimate(messages: list[Any], text: str) -> Any:
    """With litellm's own tokenizer. Given a model's name, it may download another."""
    read = litellm().token_counter(messages=messages, use_default_image_token_count=True)
    written = litellm().token_counter(text=text)
    return litellm().Usage(read, written, read + written)


def _put_together(chunks: list[Any], request: dict[str, Any]) -> Any:
    response = litellm().stream_chunk_builder(chunks, messages=request["messages"])
    if response and response.choices:
        message = response.choices[0].message
        deltas = list(_deltas(chunks))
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
    found = _field(call, "extra_content")
    extra = {"extra_content": found} if found else {}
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
