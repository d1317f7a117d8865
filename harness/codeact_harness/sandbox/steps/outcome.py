"""From what happened in a step to its result. No I/O and no clock."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from codeact_harness.common import format_size, printable
from codeact_harness.errors import TransferError
from codeact_harness.policy import Policy
from codeact_harness.results import (
    Answer,
    Artifact,
    Display,
    Screen,
    State,
    Status,
    StepError,
    StepResult,
)
from codeact_harness.sandbox.losses import Loss, death_notes, outlived
from codeact_harness.sandbox.operation import Facts
from codeact_harness.session.environment import Environment
from codeact_harness.session.payloads import decode, decode_arguments
from codeact_proto import MAX_ARTIFACT_SIZE, MAX_ARTIFACTS, MAX_ASSIGNED, MAX_DISPLAYS, codec
from codeact_proto.v1.executor_pb2 import Died, Finished

FetchValue = Callable[[int], bytes | bytearray]

_DROPPED = (
    f"{{}} figures or tables were left out: a step may show {MAX_ARTIFACTS}, of "
    f"{format_size(MAX_ARTIFACT_SIZE)} each."
)
_DELETED = (
    "To free memory, the variables that this step had made were deleted: {}. The others are as it "
    "left them."
)
_NOT_RUN = "This happened before the step began, so its code was not run."
# As urllib, requests, httpx and the resolver name them.
_NETWORK_ERRORS = (
    "URLError",
    "ConnectionError",
    "ConnectError",
    "gaierror",
    "ClientConnectorError",
    "ClientConnectorDNSError",
    "MaxRetryError",
)
# Those of clients that went past the proxy.
_BYPASS_ERRORS = ("gaierror", "ClientConnectorDNSError")
_NO_NETWORK = "The sandbox has no network, since allow_hosts (--allow) is empty."
_ONLY_PROXY = (
    "The sandbox has no DNS. Allowed hosts are reached by HTTP through the proxy in $https_proxy, "
    "which requests, httpx, urllib and curl use by themselves."
)


@dataclass(kw_only=True)
class StepFacts(Facts):
    """What the host saw of one step. At most one of `finished` and `died` is set."""

    number: int = 0
    finished: Finished | None = None
    died: Died | None = None
    files_unchanged: bool = False
    loss: Loss | None = None
    artifacts: list[Artifact] = field(default_factory=list)
    answer: bytes | bytearray = b""
    value: bytes | bytearray = b""
    timeout: float | None = None
    """In place of the policy's."""
    notes: tuple[str, ...] = ()
    calls: list[str] = field(default_factory=list)
    """Notes on its tool calls."""
    tool_has_raised: bool = False
    clock_stopped: bool = False
    environment: Environment | None = None
    kept: codec.Kept | None = None
    as_script: bool = False

    @property
    def has_run(self) -> bool:
        """Whether its code began."""
        if self.finished:
            return not self.finished.not_run
        if self.died:
            return not self.died.before_step
        return self.sent


def outcome(facts: StepFacts, policy: Policy, fetch_value: FetchValue) -> StepResult:
    status, error = _verdict(facts, policy)
    state, restored_step = _state(facts)
    notes = [
        *facts.notes,
        *facts.calls,
        *_error_notes(error, facts, policy),
        *_finished_notes(facts.finished),
        *_state_notes(facts),
    ]
    if not facts.has_run:
        notes.append(_NOT_RUN)

    answer = None
    try:
        if facts.answer:
            answer = Answer(*decode_arguments(facts.answer, policy))
    except codec.CodecError as problem:
        notes.append(f"final_answer was ignored: {problem}.")

    stdout, stderr = facts.output.streams
    return StepResult(
        step=facts.number,
        status=status,
        state=state,
        restored_step=restored_step or None,
        ran=facts.has_run,
        exit_code=None if status == "timeout" else _exit_code(facts),
        artifacts=tuple(facts.artifacts),
        stdout=stdout.text(),
        stderr=stderr.text(),
        truncated=stdout.truncated or stderr.truncated,
        text=_bounded(facts.finished.text, policy) if facts.finished else "",
        error=error,
        answer=answer,
        notes=tuple(dict.fromkeys(notes)),
        duration=facts.duration,
        screen=_screen(facts, policy),
        _load_value=_value_loader(facts, policy, fetch_value),
    )


def _state(facts: StepFacts) -> tuple[State, int | None]:
    """What is left of the variables, and the step at whose end they stand."""
    if facts.loss:
        saved_step = facts.loss.saved_step
        return ("lost", None) if saved_step is None else ("rolled_back", saved_step)
    if facts.died:
        restored_step = facts.died.restored_step
        return ("rolled_back", restored_step) if restored_step else ("lost", None)
    return "kept", None


def _exit_code(facts: StepFacts) -> int | None:
    end = facts.finished or facts.died
    return end.exit.code % 256 if end and end.HasField("exit") else None


def _error_notes(error: StepError | None, facts: StepFacts, policy: Policy) -> list[str]:
    if error is None:
        return []
    if error.type == "ModuleNotFoundError" and facts.environment:
        return [printable(facts.environment.what_is_installed[:1000])]
    if policy.allow_hosts:
        return [_ONLY_PROXY] if error.type in _BYPASS_ERRORS else []
    # A tool's ConnectionError is about the host's network, and not the sandbox's.
    if error.type in _NETWORK_ERRORS and not facts.tool_has_raised:
        return [_NO_NETWORK]
    return []


def _finished_notes(finished: Finished | None) -> list[str]:
    if finished is None:
        return []
    notes = []
    if finished.dropped_artifacts:
        notes.append(_DROPPED.format(finished.dropped_artifacts))
    if finished.screen.dropped_texts:
        notes.append(f"The text of {finished.screen.dropped_texts} displays was left out.")
    if finished.deleted:
        names = ", ".join(name[:100] for name in finished.deleted[:50])
        notes.append(_DELETED.format(printable(names)))
    return notes


def _state_notes(facts: StepFacts) -> list[str]:
    if facts.as_script:  # It has no state to lose.
        return []
    if facts.loss:
        is_the_end = facts.loss.expired and facts.loss.saved_step is None
        return [] if is_the_end else [facts.loss.note]
    return death_notes(facts.died) if facts.died else []


def _screen(facts: StepFacts, policy: Policy) -> Screen | None:
    finished = facts.finished
    if not (finished and (finished.HasField("screen") or finished.assigned)):
        return None
    screen = finished.screen
    stdout, stderr = facts.output.streams
    displays = screen.displays[:MAX_DISPLAYS]
    starts = [screen.stdout_cleared, *(display.position for display in displays)]
    first, *rest = stdout.split(list(itertools.accumulate(starts, max)))
    output: list[str | Display] = [first]
    for display, printed in zip(displays, rest, strict=True):
        output.append(Display(_bounded(display.text, policy), display.is_image))
        output.append(printed)
    (after_clearing,) = stderr.split([screen.stderr_cleared])
    assigned = tuple(line[:300] for line in finished.assigned[:MAX_ASSIGNED])
    return Screen(tuple(filter(None, output)), after_clearing, screen.hides_value, assigned)


def _verdict(facts: StepFacts, policy: Policy) -> tuple[Status, StepError | None]:
    finished = facts.finished
    error = None
    if finished and finished.HasField("error"):
        parts = (finished.error.type, finished.error.message, finished.error.traceback)
        error = StepError(*(_bounded(part, policy) for part in parts))

    too_late = _why_too_late(facts, policy)
    if too_late:
        where = error.traceback.removesuffix("KeyboardInterrupt\n") if error else ""
        traceback = f"{where}TimeoutError: {too_late}\n" if where else ""
        return "timeout", StepError("TimeoutError", too_late, traceback)

    if finished:
        if error is None:
            return "ok", None
        return ("out_of_memory" if finished.out_of_memory else "error"), error
    end = facts.died or facts.loss
    if end and end.out_of_memory:
        needed = f"the step needed more than {format_size(policy.memory)} of memory"
        return "out_of_memory", StepError("MemoryError", needed)
    if facts.died:
        return "crashed", StepError("Crash", f"the interpreter {facts.died.cause[:200]}")
    if facts.loss:
        return "crashed", StepError("Crash", f"the guest {facts.loss.reason}")
    return "error", StepError("KeyboardInterrupt", "")


def _why_too_late(facts: StepFacts, policy: Policy) -> str | None:
    if facts.loss and facts.loss.expired and not (facts.finished or facts.died):
        return outlived(policy)
    if facts.stopped_by == "budget":
        return "the run's time was up, so the step was stopped"
    # The guest's own clock does not stop for an approval.
    overran = facts.finished and facts.finished.overran and not facts.clock_stopped
    if facts.stopped_by == "timeout" or (overran and not facts.stopped_by):
        return f"the step ran for more than {facts.timeout or policy.timeout:g} s and was stopped"
    return None


def _bounded(text: str, policy: Policy) -> str:
    # The guest cuts at max_output, and then says so in a few more words.
    return text[: policy.max_output + 200]


def _value_loader(
    facts: StepFacts, policy: Policy, fetch_value: FetchValue
) -> Callable[[], Any] | None:
    finished = facts.finished or Finished()
    data = facts.value
    if not (data or finished.value_held or finished.value_problem):
        return None
    step = finished.step
    problem = finished.value_problem[:1000]

    def load(kept: object = facts.kept) -> Any:  # `kept` must outlive the sandbox.
        try:
            if problem:
                raise codec.CodecError(printable(problem))
            return decode(data or fetch_value(step), policy)
        except codec.CodecError as error:
            raise TransferError(f"The value of step {step} is not available: {error}.") from None

    return load
