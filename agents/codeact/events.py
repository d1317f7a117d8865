"""What happens in a run, as it happens. A run's record holds these, one a line."""

from __future__ import annotations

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
    "Nested",
    "Observation",
    "Output",
    "SandboxReady",
    "Shortened",
    "Start",
    "ToolUse",
]


@dataclass(frozen=True, kw_only=True)
class Event:
    """What all events have.

    Attributes:
        kind: A name for its class, such as "tool".
        run: The run's id.
        step: The agent's turn, from 1. It is 0 before the first.
        time: When it happened, in UTC.
    """

    kind: ClassVar[str]
    run: str = ""
    step: int = 0
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, kw_only=True)
class Start(Event):
    """A run has begun. Its kind is "start".

    Attributes:
        agent: The agent's class.
        signature: Its inputs and outputs, as text.
        model: The model's name.
        tools: The names of its tools.
        inputs: What it was called with.
        conversation: The id of the conversation that the run is a call of, or None.
        previous: The id of the run that it follows there, or None.
        resumes: Whether `resolve` began it, to go on with the run before, which waited for
            approvals. Its first turn is then that run's last.
    """

    kind = "start"
    agent: str
    signature: str
    model: str
    tools: list[str]
    inputs: Mapping[str, Any]
    conversation: str | None = None
    previous: str | None = None
    resumes: bool = False


@dataclass(frozen=True, kw_only=True)
class SandboxReady(Event):
    """The run's sandbox has been chosen. Its kind is "sandbox".

    Attributes:
        sandbox: Its `id`, as on its container and in the audit log.
        executor: The executor's name.
        isolation: "run" or "step".
        python: The guest's version of Python.
        packages: What is installed there.
        policy: The fields that were set, with only the names of credentials and variables.
        notes: In a conversation, what was lost since the last call. The model is told the same.
        setup: The agent's `setup`, which runs next.
        file_arguments: For each tool that takes files, those arguments' names and positions.
    """

    kind = "sandbox"
    sandbox: str = ""
    executor: str
    isolation: str
    python: str
    packages: list[str]
    policy: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    setup: str = ""
    file_arguments: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Delta(Event):
    """The next piece of a reply has come, from `LM(stream=True)`. Its kind is "delta".

    Records leave these out.

    Attributes:
        text: The pieces add up to the reply.
        reasoning: These add up to its thinking.
        attempt: When it rises, the reply broke off and starts again.
    """

    kind = "delta"
    text: str
    reasoning: str = ""
    attempt: int = 1


@dataclass(frozen=True, kw_only=True)
class ModelCall(Event):
    """A call to the model has ended. Its kind is "model".

    A request repeats the run's earlier messages, so the event has only the new ones.
    `RunRecord.prompts` has each whole request.

    Attributes:
        reply: Its text.
        usage: Its tokens and cost.
        duration: In seconds.
        error: Why there was no reply, or None.
        repeated: How many messages at the start were the same as in the run's last request.
        messages: The messages that followed those. An image is replaced with a note.
        tools: The tools that were offered natively. Only a request that repeats nothing has them.
    """

    kind = "model"
    reply: str
    usage: Usage
    duration: float
    error: str | None = None
    repeated: int = 0
    messages: list[dict[str, Any]] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Action(Event):
    """The model has chosen what to do, and it has not yet run. Its kind is "action".

    Attributes:
        thought: What it wrote first.
        code: In CodeAct, its code.
        sets_inputs: Whether the inputs are set with this step.
        tool_name: In ReAct, the tool.
        tool_args: In ReAct, the tool's arguments.
    """

    kind = "action"
    thought: str
    code: str = ""
    sets_inputs: bool = False
    tool_name: str | None = None
    tool_args: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Output(Event):
    """A step has printed. Its kind is "output".

    Attributes:
        stream: "stdout" or "stderr".
        text: What it printed.
    """

    kind = "output"
    stream: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Approval(Event):
    """A call waits for approval, or that wait has ended. Its kind is "approval".

    `str(event)` is the whole call, as text that is safe in a terminal.

    Attributes:
        id: It is the same in both events of a call.
        name: The tool.
        arguments: The validated arguments.
        status: First "waiting". Then "approved", "refused" or "expired", or "withdrawn" if the step
            or the run ended first.
        timeout: How many seconds it may wait.
        reason: Why it was refused.
    """

    kind = "approval"
    id: str
    name: str
    arguments: Mapping[str, Any]
    status: Status
    timeout: float
    reason: str = ""

    def __str__(self) -> str:
        """The whole call, as text that is safe in a terminal."""
        return show_call(self.name, self.arguments)


@dataclass(frozen=True, kw_only=True)
class ToolUse(Event):
    """A tool has returned or failed. Its kind is "tool".

    Attributes:
        name: The tool.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        result: What it returned.
        error: Its exception as plain data, with `type` and `args`, or None.
        duration: In seconds.
        traceback: The exception's traceback on the host. The model is never shown it.
    """

    kind = "tool"
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Any
    error: Failure | None
    duration: float
    traceback: str = ""

    def __str__(self) -> str:
        named = (f"{name}={preview(value, 200)}" for name, value in self.kwargs.items())
        return f"{self.name}({', '.join([*(preview(value, 200) for value in self.args), *named])})"


@dataclass(frozen=True, kw_only=True)
class Nested(Event):
    """Something has happened in a run that one of this run's tools began. Its kind is "nested".

    Attributes:
        tool: The tool.
        event: That run's own event, with its own `run` and `step`. It is never a `Delta`. For a
            sub-agent's sub-agent, it is another `Nested`.
    """

    kind = "nested"
    tool: str
    event: Event


@dataclass(frozen=True, kw_only=True)
class Access(Event):
    """A connection was allowed or refused, or a file was moved. Its kind is "access".

    Attributes:
        door: "network" or "file".
        details: Those of its audit event.
    """

    kind = "access"
    door: str
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Observation(Event):
    """A turn has ended. Its kind is "observation".

    Attributes:
        entry: The turn, as in a prediction's `history`.
    """

    kind = "observation"
    entry: HistoryEntry


@dataclass(frozen=True, kw_only=True)
class Shortened(Event):
    """The conversation outgrew the model's context, and was cut. Its kind is "shortened"."""

    kind = "shortened"


@dataclass(frozen=True, kw_only=True)
class End(Event):
    """The run has ended. Its kind is "end".

    Attributes:
        prediction: The outputs, or None if it failed.
        error: Why it failed, or None.
        usage: All its model calls, tokens and cost.
    """

    kind = "end"
    prediction: Prediction | None
    error: str | None
    usage: Usage
