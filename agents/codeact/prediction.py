"""What a run gives back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from codeact_harness.file import File
from codeact_harness.results import StepResult
from codeact_proto.preview import preview

StopReason = Literal["final_answer", "max_iters", "budget"]

_WITH_CODE = ("thought", "code", "observation")
_WITH_TOOL = ("thought", "tool_name", "tool_args", "observation")


@dataclass(frozen=True)
class Usage:
    """What the model calls took.

    Attributes:
        calls: How many there were.
        prompt_tokens: Tokens that the model read.
        completion_tokens: Tokens that it wrote.
        cost: US dollars, or None if a price is unknown.
        cached_tokens: Prompt tokens that the provider read from its cache.
        abandoned_calls: Calls whose reply never came whole. They may be billed beyond `cost`.
        estimated_calls: Calls that were stopped after their code. Their tokens are our count.
    """

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0
    cached_tokens: int = 0
    abandoned_calls: int = 0
    estimated_calls: int = 0

    @property
    def total_tokens(self) -> int:
        """Prompt and completion tokens together."""
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cached_tokens + other.cached_tokens,
            self.abandoned_calls + other.abandoned_calls,
            self.estimated_calls + other.estimated_calls,
        )


@dataclass(frozen=True)
class HistoryEntry:
    """One turn of an agent.

    Attributes:
        step: The turn's number, from 1.
        thought: What the model wrote before its code.
        code: Its code. Empty if it wrote none.
        observation: What the model was told in return.
        result: The `StepResult`, or None if no code ran.
        tool_name: In ReAct, the tool that was chosen. Empty if the reply named none.
        tool_args: In ReAct, the tool's arguments.
    """

    step: int
    thought: str
    code: str
    observation: str
    result: StepResult | None = None
    tool_name: str | None = None
    tool_args: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Prediction:
    """A run's outputs, and how it came to them.

    Read an output as `prediction.total` or as `prediction["total"]`.

    Attributes:
        history: A `HistoryEntry` for each turn.
        usage: The model calls, tokens and cost.
        stop_reason: "final_answer". Or "max_iters" or "budget", if the model ran out and one last
            call got the answer.
        images: The run's PNG and JPEG plots, as `File`s, unless an output has this name.
    """

    _outputs: Mapping[str, Any]
    history: list[HistoryEntry]
    usage: Usage
    stop_reason: StopReason

    @property
    def trajectory(self) -> dict[str, Any]:
        """The history as one flat dict: `thought_0`, `code_0`, `observation_0`, and so on.

        ReAct has `tool_name_0` and `tool_args_0` in place of the code.
        """
        return {
            f"{part}_{index}": getattr(entry, part)
            for index, entry in enumerate(self.history)
            for part in (_WITH_CODE if entry.tool_name is None else _WITH_TOOL)
        }

    def to_dict(self) -> dict[str, Any]:
        """Return all outputs, by name."""
        return dict(self._outputs)

    def __getitem__(self, name: str) -> Any:
        return self._outputs[name]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._outputs.items())

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __getattr__(self, name: str) -> Any:
        outputs = vars(self).get("_outputs", {})
        if name == "images" and name not in outputs:
            return self._images()
        if name not in outputs:
            raise AttributeError(
                f"The prediction has no {name!r}; it has {', '.join(outputs)}, and to_dict()."
            )
        return outputs[name]

    def _images(self) -> list[File]:
        """An SVG can run a script, so it stays among the artifacts."""
        results = (entry.result for entry in self.history if entry.result)
        found = (one for result in results for one in result.artifacts if one.is_picture)
        return [
            File(name=f"plot-{number}.{one.mime.removeprefix('image/')}", data=one.data)
            for number, one in enumerate(found, 1)
        ]

    def __repr__(self) -> str:
        shown = "".join(f"{name}={preview(value, 200)}, " for name, value in self._outputs.items())
        return f"Prediction({shown}stop_reason={self.stop_reason!r})"
