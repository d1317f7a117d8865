"""One test of a submission."""

import enum
import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codeact_harness.common import as_python_reads
from codeact_harness.errors import ConfigError
from codeact_proto.codec import CodecError
from codeact_proto.judging import plain

Data = str | bytes | os.PathLike[str]


class _Unset(enum.Enum):
    """None is a value that a function may be expected to return."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "..."


_UNSET = _Unset.UNSET


@dataclass(frozen=True, kw_only=True)
class Case:
    """One test: a program's input and output, a call of a function, or test code.

        Case(stdin="1 2", expected="3")
        Case(call="add", args=(1, 2), expected=3)
        Case(call="add", check="def check(candidate): assert candidate(1, 2) == 3")

    Args:
        stdin: Text, bytes or the `Path` of a text file. The program gets it as a regular file. A
            `Path`'s byte order mark is removed, and its line ends become Unix's.
        expected: The program's output, as text, bytes or a `Path`. It must have the same words on
            the same lines: spaces and blank lines do not matter. With `call`, a plain value that
            the result must equal.
        call: The name of a function that a Python submission defines, or "Class.method".
        args: Its arguments, as plain values.
        kwargs: Its keyword arguments.
        check: Python code that tests the function, in another sandbox. It can call it as
            `candidate` or by its name. Its `check(candidate)` and its tests are run for you.
        tolerance: How far a number may be from the expected one, absolutely or relatively.
        compare: Your own `compare(got, expected)`, which runs on the host. `got` is the output as
            text, or the function's result. It returns a bool. If it raises, the answer is wrong.

    Raises:
        ConfigError: The arguments do not make one of the three kinds.
    """

    stdin: Data = ""
    expected: Any = _UNSET
    call: str | None = None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    check: str | None = None
    tolerance: float = 0
    compare: Callable[[Any, Any], object] | None = None

    def __post_init__(self) -> None:
        self._check_types()
        if self.call is None:
            self._check_program()
            return
        object.__setattr__(self, "call", as_python_reads(self.call))
        self._refuse("call", stdin=self.stdin)
        if self.check is None:
            self._check_call()
        else:
            self._refuse("check", args=self.args, kwargs=self.kwargs, tolerance=self.tolerance)
            self._refuse("check", expected=self.expected is not _UNSET, compare=self.compare)

    def _check_types(self) -> None:
        if not isinstance(self.stdin, str | bytes | os.PathLike):
            raise ConfigError(f"stdin takes text, bytes or a Path, not {self.stdin!r:.60}.")
        if self.call is not None and not _is_function_name(self.call):
            raise ConfigError(f'call must be a name such as "add", not {self.call!r:.60}.')
        if not isinstance(self.args, list | tuple):
            raise ConfigError(f"args must be a tuple or a list: args=({self.args!r:.40},).")
        if not (isinstance(self.kwargs, Mapping) and all(type(key) is str for key in self.kwargs)):
            raise ConfigError('kwargs must be a dict of names and values: kwargs={"n": 3}.')
        if self.check is not None and not isinstance(self.check, str):
            raise ConfigError(
                "check is Python code, as text. For a function of yours, use compare."
            )
        is_number = isinstance(self.tolerance, int | float) and not isinstance(self.tolerance, bool)
        if not (is_number and 0 <= self.tolerance < math.inf):
            raise ConfigError(
                f"tolerance must be a number such as 1e-6, not {self.tolerance!r:.60}."
            )
        if self.compare is not None and not _takes_two(self.compare):
            raise ConfigError("compare must be a function that takes (got, expected).")

    def _check_program(self) -> None:
        if self.check is not None or self.args or self.kwargs:
            raise ConfigError('Name the function to test: Case(call="add", ...).')
        self._check_expected()
        if not (self.compare or isinstance(self.expected, str | bytes | os.PathLike)):
            raise ConfigError(
                f"A program's expected output is text, bytes or a Path, not {self.expected!r:.60}."
            )

    def _check_call(self) -> None:
        self._check_expected()
        values = {"args": list(self.args), "kwargs": dict(self.kwargs)}
        if not self.compare:
            values["expected"] = self.expected
        for name, value in values.items():
            try:
                plain(value)
            except CodecError as error:
                raise ConfigError(f"{name}: {error}. Convert it.") from None

    def _check_expected(self) -> None:
        if self.compare:
            self._refuse("compare", tolerance=self.tolerance)
        if self.expected is not _UNSET:
            return
        if not self.compare:
            raise ConfigError("A case needs expected, compare or check, or any answer would pass.")
        object.__setattr__(self, "expected", None)

    def _refuse(self, kind: str, **given: object) -> None:
        for name, value in given.items():
            if value:
                raise ConfigError(f"A case with {kind} has no use for {name}. Drop one of the two.")


def _is_function_name(name: object) -> bool:
    parts = name.split(".") if isinstance(name, str) else []
    return len(parts) in (1, 2) and all(part.isidentifier() for part in parts)


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Some builtins do not say.
        return True
    return True
