"""What a run gives back."""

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
    """What the model calls took. `cost` is in US dollars, or None where a price is unknown."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0
    cached_tokens: int = 0
    """Those of the prompt tokens that the provider read from its cache."""
    abandoned_calls: int = 0
    """Those of the calls whose reply never came whole. They may be billed beyond `cost`."""
    estimated_calls: int = 0
    """Those of the calls that were stopped after their code, whose tokens are our own count."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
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
    """One turn. When it ran no code, `code` is empty and `result` is None."""

    step: int
    thought: str
    code: str
    observation: str
    result: StepResult | None = None
    tool_name: str | None = None
    """In ReAct: the tool that was chosen, or "" if the reply named none."""
    tool_args: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Prediction:
    """The signature's outputs, as attributes and by key, and how the run came to them.

    `images` has the run's plots as files, unless an output has that name.
    """

    _outputs: Mapping[str, Any]
    history: list[HistoryEntry]
    usage: Usage
    stop_reason: StopReason

    @property
    def trajectory(self) -> dict[str, Any]:
        """The history as one flat dict: thought_0, code_0, observation_0, thought_1, ..."""
        return {
            f"{part}_{index}": getattr(entry, part)
            for index, entry in enumerate(self.history)
            for part in (_WITH_CODE if entry.tool_name is None else _WITH_TOOL)
        }

    def to_dict(self) -> dict[str, Any]:
        """The outputs."""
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
