"""What the harness knows of agents that serve as tools."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

_MARK = "__codeact_agent__"


@runtime_checkable
class BecomesTool(Protocol):
    """An agent. Wherever a tool is wanted, it stands for the one that it makes."""

    def __codeact_tool__(self, name: str | None) -> Callable[..., Any]: ...


def mark_as_agent(function: Callable[..., Any]) -> None:
    """A step's clock stops while it waits for such a function."""
    vars(function)[_MARK] = True


def is_agent(function: Callable[..., Any]) -> bool:
    return getattr(function, _MARK, None) is True
