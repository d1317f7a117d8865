"""What the agents need from a model, and how a plain function becomes one."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codeact.errors import ModelError
from codeact.prediction import Usage
from codeact_harness.common import CancelScope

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
    def _complete(self, messages: list[Message], tools: Sequence[Any], scope: CancelScope) -> Reply:
        """It may block. What it awaits runs on the scope's loop, and is cancelled with it."""


class FunctionModel(Model):
    def __init__(self, function: ModelFunction) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def _sees(self) -> bool:
        return getattr(self._function, "vision", False) is True

    def _complete(self, messages: list[Message], tools: Sequence[Any], scope: CancelScope) -> Reply:
        text = scope.settle(self._function(messages))
        if text is not None and not isinstance(text, str):
            kind = type(text).__name__
            raise ModelError(f"lm returned a {kind}. It must return the reply as a str.")
        return Reply(text or "")
