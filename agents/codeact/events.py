"""What happens in a run, as it happens. A run's record holds these, one a line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

from codeact.prediction import HistoryEntry, Prediction, Usage
from codeact_harness.tools import Failure, Status, show_call
from codeact_proto.preview import preview

__all__ = [
    "Access",
    "Action",
    "Approval",
    "Delta",
    "End",
    "Event",
    "ModelCall",
    "Observation",
    "Output",
    "SandboxReady",
    "Shortened",
    "Start",
    "ToolUse",
]


@dataclass(frozen=True, kw_only=True)
class Event:
    kind: ClassVar[str]
    run: str = ""
    """The run's id."""
    step: int = 0
    """The agent's turn, from 1."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, kw_only=True)
class Start(Event):
    kind = "start"
    agent: str
    signature: str
    model: str
    tools: list[str]
    inputs: Mapping[str, Any]
    conversation: str | None = None
    """The id of the conversation that the run is a call of."""
    previous: str | None = None
    """The id of the run that it follows there."""


@dataclass(frozen=True, kw_only=True)
class SandboxReady(Event):
    kind = "sandbox"
    sandbox: str = ""
    """Its `id`, as on its container and in the audit log."""
    executor: str
    isolation: str
    python: str
    packages: list[str]
    policy: dict[str, Any]
    """The fields that were set, with only the names of credentials and variables."""
    notes: list[str] = field(default_factory=list)
    """In a conversation: what was lost since the last call. The model is told the same."""


@dataclass(frozen=True, kw_only=True)
class Delta(Event):
    """The next piece of a reply, from `LM(stream=True)`. Records leave these out."""

    kind = "delta"
    text: str
    reasoning: str = ""
    attempt: int = 1
    """When it rises, the reply broke off and starts again."""


@dataclass(frozen=True, kw_only=True)
class ModelCall(Event):
    kind = "model"
    reply: str
    usage: Usage
    duration: float


@dataclass(frozen=True, kw_only=True)
class Action(Event):
    """What the model chose, before it runs."""

    kind = "action"
    thought: str
    code: str = ""
    sets_inputs: bool = False
    tool_name: str | None = None
    tool_args: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Output(Event):
    kind = "output"
    stream: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Approval(Event):
    """A call waits for its `approve` hook. A second event with its `id` says how that ended."""

    kind = "approval"
    id: str
    name: str
    arguments: Mapping[str, Any]
    status: Status
    """ "waiting", and then "approved", "refused", "expired" or "withdrawn"."""
    timeout: float
    reason: str = ""

    def __str__(self) -> str:
        """The whole call, as text that is safe in a terminal."""
        return show_call(self.name, self.arguments)


@dataclass(frozen=True, kw_only=True)
class ToolUse(Event):
    kind = "tool"
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Any
    error: Failure | None
    duration: float

    def __str__(self) -> str:
        named = (f"{name}={preview(value, 200)}" for name, value in self.kwargs.items())
        return f"{self.name}({', '.join([*(preview(value, 200) for value in self.args), *named])})"


@dataclass(frozen=True, kw_only=True)
class Access(Event):
    """A network decision or a file transfer, with the details of its audit event."""

    kind = "access"
    door: str
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Observation(Event):
    kind = "observation"
    entry: HistoryEntry


@dataclass(frozen=True, kw_only=True)
class Shortened(Event):
    """The conversation outgrew the model's context."""

    kind = "shortened"


@dataclass(frozen=True, kw_only=True)
class End(Event):
    kind = "end"
    prediction: Prediction | None
    error: str | None
    usage: Usage
