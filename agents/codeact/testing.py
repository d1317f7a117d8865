"""For testing agents without a model."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from codeact.errors import ModelError
from codeact.messages import Message

__all__ = ["ScriptedLM"]


class ScriptedLM:
    """A stand-in for a model, for tests. It gives fixed replies in order.

        agent = CodeAct(lm=ScriptedLM(["final_answer(42)"]))

    It raises `ModelError` if it is asked for more replies than it has.

    Args:
        replies: The text of each reply.

    Attributes:
        calls: The messages that each call was given.
    """

    def __init__(self, replies: Iterable[str | None]) -> None:
        self.calls: list[list[Message]] = []
        self._replies = [replies] if isinstance(replies, str) else list(replies)
        self._lock = threading.Lock()

    def __call__(self, messages: list[Message]) -> str | None:
        """Return the next reply.

        Args:
            messages: The conversation so far.
        """
        with self._lock:
            self.calls.append(messages)
            if len(self.calls) > len(self._replies):
                raise ModelError(
                    f"The script has {len(self._replies)} replies and the agent asked for another. "
                    f"It was last told: {messages[-1]['content']!r:.500}"
                )
            return self._replies[len(self.calls) - 1]
