"""What the agents need from a model, and how a plain function becomes one."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codeact.errors import ModelError
from codeact.prediction import Usage
from codeact_harness.common.threads import await_thread, on_loop

Message = dict[str, Any]
ModelFunction = Callable[[list[Message]], str | Awaitable[str | None] | None]

_ONE_CALL = Usage(calls=1, cost=None)


@dataclass(frozen=True)
class NativeCall:
    id: str
    name: str
    arguments: str
    """JSON, if the model wrote it well."""


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    reasoning: str = ""
    usage: Usage = _ONE_CALL
    calls: Sequence[NativeCall] = ()
    echo: Mapping[str, Any] | None = None
    """Signed reasoning and the like, which some providers want back with the calls' results."""


class Model(ABC):
    name: str

    def _calls_tools(self) -> bool:
        """Whether it takes `tools` and answers with calls."""
        return False

    @abstractmethod
    def _sees(self) -> bool:
        """Whether it can be shown images."""

    @abstractmethod
    def _complete(self, messages: list[Message], tools: Sequence[Any] = ()) -> Reply: ...

    @abstractmethod
    async def _acomplete(self, messages: list[Message], tools: Sequence[Any] = ()) -> Reply: ...


class FunctionModel(Model):
    def __init__(self, function: ModelFunction) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def _sees(self) -> bool:
        return getattr(self._function, "vision", False) is True

    def _complete(self, messages: list[Message], tools: Sequence[Any] = ()) -> Reply:
        text = self._function(messages)
        return _as_reply(on_loop(text, None).result() if inspect.isawaitable(text) else text)

    async def _acomplete(self, messages: list[Message], tools: Sequence[Any] = ()) -> Reply:
        text = await await_thread(lambda: self._function(messages))
        return _as_reply(await text if inspect.isawaitable(text) else text)


def _as_reply(text: object) -> Reply:
    if text is not None and not isinstance(text, str):
        raise ModelError(f"lm returned a {type(text).__name__}. It must return the reply as a str.")
    return Reply(text or "")
