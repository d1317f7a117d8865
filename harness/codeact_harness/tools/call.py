"""One call of a tool, and how it failed."""

import builtins
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from codeact_harness.tools.approval import Question, Shown
from codeact_harness.tools.fingerprints import fingerprint
from codeact_proto.preview import shorten


@dataclass
class Call:
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Any = None
    question: Question | None = None
    began: bool = False
    returned: bool | None = None
    """False if the function raised, and None until it ends."""
    id: str = ""
    """What `current_call` gives. It is empty until somebody asks."""
    approved: Shown | None = None
    """What a person saw and approved, perhaps in another process."""
    is_postponed: bool = False
    """It is to be approved later, and nothing has run."""
    is_replayed: bool = False
    """It got its outcome from a journal, and nothing has run."""

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint((self.name, self.args, dict(self.kwargs)))


@dataclass(frozen=True)
class Failure:
    """A tool's exception, as plain data. No traceback leaves the host."""

    type: str
    builtin: str
    """Its nearest builtin type."""
    args: tuple[Any, ...]

    def rebuild(self) -> Exception:
        base = getattr(builtins, self.builtin, None)
        if not (isinstance(base, type) and issubclass(base, Exception)):
            base = RuntimeError
        name = self.type if self.type.isidentifier() else base.__name__
        try:
            error: Exception = (base if name == base.__name__ else type(name, (base,), {}))(
                *self.args
            )
        except TypeError:  # a few builtins insist on particular arguments
            return Failure(name, base.__bases__[-1].__name__, self.args).rebuild()
        return error

    def __str__(self) -> str:
        return f"{self.type}: {self.rebuild()}"


def describe_failure(error: BaseException, limit: int = 10_000) -> Failure:
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # No coroutine of ours can pass that one on as it is.
    kind = type(error)
    builtin = next(base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
    if not issubclass(builtin, Exception):
        builtin = RuntimeError
    args: tuple[object, ...]
    try:
        args = (shorten(str(error), limit),)
    except Exception:
        args = ()
    if isinstance(error, OSError) and isinstance(error.errno, int) and kind is builtin:
        args = (
            error.errno,
            str(error.strerror),
            *([str(error.filename)] if error.filename else []),
        )
    elif kind is builtin and all(type(arg) in (str, int, float) for arg in error.args):
        args = error.args if len(str(error.args)) < limit else args
    name = builtin.__name__ if kind.__module__ == "builtins" else kind.__name__
    return Failure(name, builtin.__name__, args)
