"""Tells what is new in each of a run's requests, so that a record holds each message once."""

from collections.abc import Mapping, Sequence
from typing import Any

from codeact.messages import Message

_IMAGE = {"type": "text", "text": "[an image]"}


class PromptLog:
    def __init__(self) -> None:
        self._last: list[Message] = []

    def add(self, messages: Sequence[Message]) -> tuple[int, list[Message]]:
        """Return how many messages are as in the last request, and copies of the rest."""
        copies = [as_plain(message) for message in messages]
        repeated = 0
        for old, new in zip(self._last, copies, strict=False):
            if old != new:
                break
            repeated += 1
        self._last = copies
        return repeated, as_plain(copies[repeated:])


def as_plain(value: Any) -> Any:
    """A copy that JSON can hold. Images are left out: inputs and results have them already."""
    if isinstance(value, Mapping):
        if value.get("type") == "image_url":
            return dict(_IMAGE)
        return {str(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
