"""From what happened in a step to its result. No I/O and no clock."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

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
from codeact_harness.sandbox.output import Output
from codeact_harness.session.environment import Environment
from codeact_harness.session.payloads import decode, decode_arguments
from codeact_harness.session.session import Session
from codeact_proto import MAX_ARTIFACT_SIZE, MAX_ARTIFACTS, MAX_ASSIGNED, MAX_DISPLAYS, codec
from codeact_proto.v1.executor_pb2 import Died, Finished

FetchValue = Callable[[int], bytes | bytearray]

LOST_GUEST = (
    "The sandbox was replaced: all variables, imports, functions and scratch files are gone."
)
FROM_SNAPSHOT = (
    "The sandbox was replaced. Variables and scratch files are back as they were when it was last "
    "saved, at the end of step {}. It is saved after each request. Calls to tools were not undone."
)
_LOST_VARIABLES = "All variables, imports and functions are gone. Files are still there."
_ROLLED_BACK = (
    "Variables, imports and functions are back as they were at the end of step {}. Changes to "
    "files and calls to tools were not undone. Threads, pools, subprocesses and connections "
    "are gone."
)
_LOSSES = {
    "variables": "These did not survive, and must be opened or made again: {}.",
    "written_files": (
        "The failed step wrote to these open files, and may have left part of a record. Further "
        "writes go after that: {}."
    ),
    "locked_files": "The locks on these files are gone, so open them again: {}.",
    "threads": (
        "The threads of a library did not survive ({}). Save what you need without it: a step that "
        "uses it may hang, and then all variables are lost and the library works again."
    ),
}
_HUNG = (
    "The step hung, most likely in a library whose threads an earlier roll-back had ended. So the "
    "interpreter was started afresh, and that library works again."
)
_DROPPED = (
    f"{{}} figures or tables were left out: a step may show {MAX_ARTIFACTS}, of "
    f"{format_size(MAX_ARTIFACT_SIZE)} each."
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
_ONLY_PROXY = (
    "The sandbox has no DNS. Allowed hosts are reached by HTTP through the proxy in $https_proxy, "
    "which requests, httpx, urllib and curl use by themselves."
)


@dataclass(frozen=True)
class Loss:
    """How a whole guest ended."""

    reason: str
    out_of_memory: bool = False
    expired: bool = False


@dataclass
class StepFacts:
    """What the host saw of one step. At most one of `finished` and `died` is set."""

    output: Output
    number: int = 0
    sent: bool = False
    stopped_by: Literal["interrupt", "timeout", "budget"] | None = None
    finished: Finished | None = None
    died: Died | None = None
    files_unchanged: bool = False
    loss: Loss | None = None
    artifacts: list[Artifact] = field(default_factory=list)
    answer: bytes = b""
    value: bytes = b""
    timeout: float | None = None
    """In place of the policy's."""
    duration: float = 0
    notes: tuple[str, ...] = ()
    calls: list[str] = field(default_factory=list)
    """Notes on its tool calls."""
    tool_has_raised: bool = False
    clock_stopped: bool = False
    environment: Environment | None = None
    kept: codec.Kept | None = None
    as_script: bool = False
    saved_step: int | None = None
    """The sandbox has a snapshot from the end of this step, to go on from if all is lost."""

    @property
    def needs_snapshot(self) -> bool:
        is_lost = self.loss or (self.died and not self.died.restored_step)
        return bool(is_lost) and self.saved_step is not None


def outcome(facts: StepFacts, policy: Policy, fetch_value: FetchValue) -> StepResult:
    finished, died = facts.finished, facts.died
    status, error = _verdict(facts, policy)
    restored = died.restored_step if died and not facts.loss else 0
    if facts.needs_snapshot:
        restored = facts.saved_step or 0
    is_restored = restored or facts.needs_snapshot
    state: State = "rolled_back" if is_restored else "lost" if died or facts.loss else "kept"
    ran = not finished.not_run if finished else not died.before_step if died else facts.sent

    notes = [*facts.notes, *facts.calls]
    if error and error.type == "ModuleNotFoundError" and facts.environment:
        notes.append(printable(facts.environment.what_is_installed[:1000]))
    # A tool's ConnectionError is about the host's network, and not the sandbox's.
    is_network_error = error and error.type in _NETWORK_ERRORS and not facts.tool_has_raised
    if is_network_error and not policy.allow_hosts:
        notes.append("The sandbox has no network, since allow_hosts (--allow) is empty.")
    if error and error.type in _BYPASS_ERRORS and policy.allow_hosts:
        notes.append(_ONLY_PROXY)
    if finished and finished.dropped_artifacts:
        notes.append(_DROPPED.format(finished.dropped_artifacts))
    if finished and finished.screen.dropped_texts:
        notes.append(f"The text of {finished.screen.dropped_texts} displays was left out.")
    if facts.needs_snapshot:
        notes.append(FROM_SNAPSHOT.format(restored))
    elif not facts.as_script:  # which has no state to lose
        notes += _state_notes(facts.loss, died)
    if not ran:
        notes.append(_NOT_RUN)
    answer = None
    try:
        answer = Answer(*decode_arguments(facts.answer, policy)) if facts.answer else None
    except codec.CodecError as problem:
        notes.append(f"final_answer was ignored: {problem}.")

    end = finished or died
    exited = end and end.HasField("exit") and status != "timeout"
    stdout, stderr = facts.output.streams
    return StepResult(
        step=facts.number,
        status=status,
        state=state,
        restored_step=restored or None,
        ran=ran,
        exit_code=end.exit.code % 256 if end and exited else None,
        artifacts=tuple(facts.artifacts),
        stdout=stdout.text(),
        stderr=stderr.text(),
        truncated=stdout.truncated or stderr.truncated,
        text=_bounded(finished.text, policy) if finished else "",
        error=error,
        answer=answer,
        notes=tuple(notes),
        duration=facts.duration,
        _load_value=_value_loader(facts, policy, fetch_value),
        _screen=_screen(facts, policy),
    )


def failure(facts: StepFacts, session: Session) -> str:
    """Why saving or restoring a snapshot failed."""
    if facts.stopped_by == "timeout":
        return "it took too long"
    if session.ended:
        facts = replace(facts, loss=Loss(session.ended, session.guest.out_of_memory))
    _, error = _verdict(facts, session.policy)
    return printable((error.message or error.type)[:300]) if error else "it was stopped"


def outlived(policy: Policy) -> str:
    return f"the sandbox reached its lifetime of {policy.lifetime:g} s"


def _screen(facts: StepFacts, policy: Policy) -> Screen | None:
    if not (facts.finished and (facts.finished.HasField("screen") or facts.finished.assigned)):
        return None
    screen, (stdout, stderr) = facts.finished.screen, facts.output.streams
    displays = screen.displays[:MAX_DISPLAYS]
    starts = [screen.stdout_cleared, *(one.position for one in displays)]
    first, *rest = stdout.split(list(itertools.accumulate(starts, max)))
    output: list[str | Display] = [first]
    for one, printed in zip(displays, rest, strict=True):
        output += Display(_bounded(one.text, policy), one.is_image), printed
    (after_clearing,) = stderr.split([screen.stderr_cleared])
    assigned = tuple(line[:300] for line in facts.finished.assigned[:MAX_ASSIGNED])
    return Screen(tuple(filter(None, output)), after_clearing, screen.hides_value, assigned)


def _state_notes(loss: Loss | None, died: Died | None) -> list[str]:
    if loss:
        return [] if loss.expired else [LOST_GUEST]
    if not died:
        return []
    if not died.restored_step:
        return [_HUNG] * died.hung + [_LOST_VARIABLES]
    notes = [_ROLLED_BACK.format(died.restored_step)]
    for kind, sentence in _LOSSES.items():
        if names := [name[:200] for name in getattr(died.losses, kind)[:20] if name]:
            notes.append(sentence.format(printable(", ".join(names))))
    return notes


def _verdict(facts: StepFacts, policy: Policy) -> tuple[Status, StepError | None]:
    finished, died, loss = facts.finished, facts.died, facts.loss
    error = None
    if finished and finished.HasField("error"):
        parts = finished.error.type, finished.error.message, finished.error.traceback
        error = StepError(*(_bounded(part, policy) for part in parts))

    # The guest's own clock does not stop for an approval.
    too_late, overran = None, finished and finished.overran and not facts.clock_stopped
    if loss and loss.expired and not (finished or died):
        too_late = outlived(policy)
    elif facts.stopped_by == "budget":
        too_late = "the run's time was up, so the step was stopped"
    elif facts.stopped_by == "timeout" or (overran and not facts.stopped_by):
        too_late = (
            f"the step ran for more than {facts.timeout or policy.timeout:g} s and was stopped"
        )
    if too_late:
        where = error.traceback.removesuffix("KeyboardInterrupt\n") if error else ""
        trace = f"{where}TimeoutError: {too_late}\n" if where else ""
        return "timeout", StepError("TimeoutError", too_late, trace)

    if finished:
        return (
            "ok" if not error else "out_of_memory" if finished.out_of_memory else "error"
        ), error
    if (end := died or loss) and end.out_of_memory:
        needed = f"the step needed more than {format_size(policy.memory)} of memory"
        return "out_of_memory", StepError("MemoryError", needed)
    if died:
        return "crashed", StepError("Crash", f"the interpreter {died.cause[:200]}")
    if loss:
        return "crashed", StepError("Crash", f"the guest {loss.reason}")
    return "error", StepError("KeyboardInterrupt", "")


def _bounded(text: str, policy: Policy) -> str:
    # The guest cuts at max_output, and then says so in a few more words.
    return text[: policy.max_output + 200]


def _value_loader(
    facts: StepFacts, policy: Policy, fetch_value: FetchValue
) -> Callable[[], Any] | None:
    finished, data = facts.finished or Finished(), facts.value
    if not (data or finished.value_held or finished.value_problem):
        return None
    step, problem = finished.step, finished.value_problem[:1000]

    def load(kept: object = facts.kept) -> Any:  # which must outlive the sandbox
        try:
            if problem:
                raise codec.CodecError(printable(problem))
            return decode(data or fetch_value(step), policy)
        except codec.CodecError as error:
            raise TransferError(f"The value of step {step} is not available: {error}.") from None

    return load
