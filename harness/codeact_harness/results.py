"""What a step gives back. Everything here came from the guest, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from codeact_harness.common.html import result_html

Status = Literal["ok", "error", "timeout", "out_of_memory", "crashed"]
State = Literal["kept", "rolled_back", "lost"]


@dataclass(frozen=True)
class StepError:
    type: str
    message: str
    traceback: str = ""


@dataclass(frozen=True)
class Answer:
    """The arguments that the step passed to `final_answer`."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Artifact:
    """A plot, an image or a rich repr. Text is UTF-8."""

    mime: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class StepResult:
    step: int
    status: Status
    state: State
    restored_step: int | None = None
    """When `state` is "rolled_back": the step at whose end the variables now stand."""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    text: str = ""
    """The last expression's repr, cut at `Policy.max_output`. Empty for None."""
    error: StepError | None = None
    artifacts: tuple[Artifact, ...] = ()
    answer: Answer | None = None
    notes: tuple[str, ...] = ()
    """What the host knows and the code's author should: what was lost, what was refused."""
    duration: float = 0.0
    _load_value: Callable[[], Any] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def value(self) -> Any:
        """The last expression.

        One over 1 MiB is fetched on first use, which must come before the next step. Raises
        TransferError, naming the type, for a value that cannot travel.
        """
        return self._load_value() if self._load_value else None

    def _repr_html_(self) -> str:
        return result_html(self)
