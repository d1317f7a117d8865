"""Refusals in OpenAI's Responses format, which litellm turns into an empty or a normal reply."""

import contextlib
import contextvars
import functools
import json
from collections.abc import Iterator
from typing import Any

from codeact.models.litellm import litellm

_bodies: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("bodies")


@contextlib.contextmanager
def raw_bodies() -> Iterator[list[Any]]:
    """Collect what the server sent to the calls of litellm that are made meanwhile."""
    _listen()
    bodies: list[Any] = []
    token = _bodies.set(bodies)
    try:
        yield bodies
    finally:
        _bodies.reset(token)


def in_bodies(bodies: list[Any]) -> str | None:
    for body in bodies:
        if isinstance(body, str) and '"refusal"' in body:
            with contextlib.suppress(ValueError):
                return _refusal(json.loads(body))
    return None


def in_stream(stream: Any) -> str | None:
    """`stream` is litellm's reader of the provider's events, after the last of them."""
    try:
        return _refusal(stream.streaming_response.completed_response.response.model_dump())
    except AttributeError:  # It is in another format.
        return None


def _refusal(response: dict[str, Any]) -> str | None:
    for item in response.get("output") or ():
        for part in item.get("content") or ():
            if part.get("type") == "refusal":
                return str(part.get("refusal") or "")
    return None


@functools.cache
def _listen() -> None:
    """Once for the process, since litellm keeps for good a callback that one call is given."""

    def keep(kwargs: dict[str, Any], **_: object) -> None:
        _bodies.get([]).append(kwargs.get("original_response"))

    listener = litellm().integrations.custom_logger.CustomLogger()
    listener.log_post_api_call = keep
    litellm().input_callback.append(listener)
