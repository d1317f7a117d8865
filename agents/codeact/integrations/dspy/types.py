"""What an interpreter returns and raises. In a program that has imported DSPy, they are its too."""

import functools
import sys
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from codeact_harness.errors import CodeActError

Kind = TypeVar("Kind", bound=type)


@dataclass
class FinalOutput:
    """What `PythonInterpreter` returns when the code has called `SUBMIT`.

    Attributes:
        output: What was submitted.
    """

    output: Any

    def __eq__(self, other: object) -> bool:
        return type(other).__name__ == "FinalOutput" and self.output == vars(other)["output"]


class CodeInterpreterError(CodeActError, RuntimeError):
    """The interpreter cannot go on."""


class CodeExecutionError(CodeInterpreterError):
    """The code failed, and the interpreter can go on."""


def for_dspy(ours: Kind) -> Kind:
    """DSPy tells them apart by class. It is slow to import, and only its users need its classes."""
    module = sys.modules.get("dspy.primitives.code_interpreter")
    theirs = getattr(module, ours.__name__, None)
    return cast(Kind, _both(ours, theirs)) if theirs else ours


@functools.cache
def _both(ours: type, theirs: type) -> type:
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})
