"""What the agents need from a model, and how a plain function becomes one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from codeact.errors import ModelError
from codeact.messages import Message, Reply
from codeact_harness.common import CancelScope, DeadlineExceeded

ModelFunction = Callable[[list[Message]], str | Awaitable[str | None] | None]

# For messages. A test checks that litellm knows it, and has no date for its end.
EXAMPLE = "openai/gpt-5.4-mini"


@dataclass
class Attempts:
    """The requests that one call makes. Its caller reads this even if it has stopped waiting."""

    goes_on: bool = False
    """Whether another call may continue the conversation."""
    on_piece: Callable[[str, str, int], Awaitable[None]] | None = None
    may_stop_early: bool = False
    """Whether nothing is wanted after the reply's first Python block."""
    count: int = 0
    unanswered: int = 0
    has_streamed: bool = False

    def begin(self) -> None:
        self.count += 1
        self.unanswered += 1
        self.has_streamed = False

    def answered(self) -> None:
        self.unanswered -= 1

    async def piece(self, text: str, reasoning: str, *, is_shown: bool = True) -> None:
        if not (text or reasoning):
            return
        self.has_streamed = True
        if is_shown and self.on_piece:
            await self.on_piece(text, reasoning, self.count)


class Model(ABC):
    name: str
    takes_tools = False
    """Whether it may be sent tools, if the user says that it can call them."""

    def calls_tools(self) -> bool:
        """Whether it takes `tools` and answers with calls."""
        return False

    @abstractmethod
    def sees(self) -> bool:
        """Whether it can be shown images."""

    @abstractmethod
    async def complete(
        self,
        messages: list[Message],
        tools: Sequence[Any],
        scope: CancelScope,
        attempts: Attempts | None = None,
    ) -> Reply:
        """The user's coroutines run on the scope's loop, and are cancelled with the scope."""


class FunctionModel(Model):
    def __init__(self, function: ModelFunction) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def sees(self) -> bool:
        return getattr(self._function, "vision", False) is True

    async def complete(
        self,
        messages: list[Message],
        tools: Sequence[Any],
        scope: CancelScope,
        attempts: Attempts | None = None,
    ) -> Reply:
        attempts = attempts or Attempts()
        attempts.begin()
        try:
            text = await scope.call(functools.partial(self._function, messages))
        except Exception as error:
            if not isinstance(error, DeadlineExceeded):
                attempts.answered()
            raise
        attempts.answered()
        if text is not None and not isinstance(text, str):
            kind = type(text).__name__
            raise ModelError(f"lm returned a {kind}. It must return the reply as a str.")
        return Reply(text or "")
