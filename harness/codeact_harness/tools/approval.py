"""A call that waits for a person."""

import contextlib
import functools
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from codeact_harness.common import Cancelled, CancelScope, DeadlineExceeded, as_json
from codeact_harness.errors import ConfigError

Approve = Callable[[str, dict[str, Any]], bool | str | Awaitable[bool | str]]
Status = Literal["waiting", "approved", "refused", "expired", "withdrawn"]

DEFAULT_TIMEOUT = 600.0
DEFAULT_TIMEOUT_FOR_LATER = 7 * 24 * 3600.0
# In characters. A call is shown whole or not at all.
MAX_SHOWN = 20_000
TOO_LONG = f"it is too long to show to the user: {MAX_SHOWN} characters at most"


@dataclass
class Question:
    """`status` changes once. It is "withdrawn" if the step or the run ends first."""

    name: str
    arguments: dict[str, Any]
    timeout: float
    status: Status = "waiting"
    reason: str = ""
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    async def ask(self, approve: Approve, caller: CancelScope, *, detach: bool) -> None:
        """Only True approves, so a hook that fails or forgets to answer refuses."""
        scope = CancelScope(caller, self.timeout)
        ask = functools.partial(approve, self.name, self.arguments)
        self.status = "withdrawn"
        failure = None
        try:
            scope.check()
            verdict = await scope.call(ask, detach=detach)
        except (Cancelled, DeadlineExceeded):
            self.status = "withdrawn" if caller.stopped else "expired"
            if self.status == "expired":
                self.reason = f"nobody answered in {self.timeout:g} s"
        except Exception as error:
            self.status = "refused"
            self.reason = str(error)
            failure = error
        else:
            self.status = "approved" if verdict is True else "refused"
            self.reason = verdict if isinstance(verdict, str) else ""
        if self.status != "approved":
            raise not_approved(self.name, self.reason) from failure


class Shown(NamedTuple):
    """The arguments that a person was shown, as they come back from a store."""

    fingerprints: Mapping[str, str]
    values: Mapping[str, Any]
    """Of those that could be stored."""


def not_approved(name: str, reason: str) -> PermissionError:
    because = f": {reason}" if reason else ""
    return PermissionError(f"{name}(): the call was not approved, so it did not run{because}")


def needs_a_store(name: str) -> ConfigError:
    return ConfigError(
        f'{name} has approve="later", which works only in the calls of a conversation that has a '
        "store, and never in setup. "
        "Use agent.conversation(id=..., store=Store(...)), or give approve a function."
    )


Waiting = Callable[[Question, CancelScope], contextlib.AbstractContextManager[object]]


def stop_clock(question: Question, scope: CancelScope) -> contextlib.AbstractContextManager[None]:
    return scope.paused(question.timeout)


def show_call(name: str, arguments: Mapping[str, Any]) -> str:
    """For a person: all of it, on one line, with whatever cannot be seen spelled out."""
    call = f"{name}({', '.join(f'{key}={_whole(value)}' for key, value in arguments.items())})"
    if call.isprintable():
        return call
    return call.translate(
        {ord(one): ascii(one)[1:-1] for one in set(call) if not one.isprintable()}
    )


def _whole(value: Any) -> str:
    """The repr of an array or a frame leaves out its middle."""
    if type(value) in (list, tuple):
        items = ", ".join(map(_whole, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' if len(value) == 1 else ''})"
    if type(value) is dict:
        return f"{{{', '.join(f'{_whole(key)}: {_whole(one)}' for key, one in value.items())}}}"
    text = repr(value)
    if type(value).__module__ == "builtins":
        return text
    if hasattr(value, "to_csv"):
        return f"{type(value).__name__}({value.to_csv()!r})"
    with contextlib.suppress(ValueError):
        if "..." in text:
            return f"{type(value).__name__}({as_json(value, _whole)!r})"
    return text
