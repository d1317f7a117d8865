"""For testing agents without a model."""

import threading
from collections.abc import Iterable

from codeact.errors import ModelError
from codeact.messages import Message

__all__ = ["ScriptedLM"]


class ScriptedLM:
    """Plays fixed replies in order. `calls` holds the messages that each call was given."""

    def __init__(self, replies: Iterable[str | None]) -> None:
        self.calls: list[list[Message]] = []
        self._replies = [replies] if isinstance(replies, str) else list(replies)
        self._lock = threading.Lock()

    def __call__(self, messages: list[Message]) -> str | None:
        with self._lock:
            self.calls.append(messages)
            if len(self.calls) > len(self._replies):
                raise ModelError(
                    f"The script has {len(self._replies)} replies and the agent asked for another. "
                    f"It was last told: {messages[-1]['content']!r:.500}"
                )
            return self._replies[len(self.calls) - 1]
