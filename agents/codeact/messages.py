"""What goes to a model and comes back, as plain data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codeact.prediction import Usage

Message = dict[str, Any]

_ONE_CALL = Usage(calls=1, cost=None)


@dataclass(frozen=True)
class NativeCall:
    id: str
    name: str
    arguments: str
    """JSON, if the model wrote it well."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """What must go back with it, such as a signature."""


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    reasoning: str = ""
    usage: Usage = _ONE_CALL
    calls: Sequence[NativeCall] = ()
    echo: Mapping[str, Any] | None = None
    """Signed reasoning and the like, which some providers want back with the calls' results."""
    refusal: str | None = None
    """If the provider refused or filtered it: its reason, which may be empty."""

    @property
    def is_signed(self) -> bool:
        """Whether the provider wants more than its text and its calls back."""
        return bool(self.calls) and bool(self.echo or any(call.extra for call in self.calls))

    def with_valid_calls(self) -> "Reply":
        """Providers refuse a conversation that holds malformed arguments."""
        calls = (
            one if _is_object(one.arguments) else replace(one, arguments="{}") for one in self.calls
        )
        return replace(self, calls=list(calls))


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
