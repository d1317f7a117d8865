"""From what happened to a program to its result. No I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from codeact_harness.common import format_size
from codeact_harness.policy import Policy
from codeact_harness.results import ExecResult, ExecStatus
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.steps.outcome import LOST_GUEST
from codeact_proto.v1.executor_pb2 import ProgramExit, StartProgram

_LEFT_RUNNING = "It left {} running. Whatever that prints from now on is dropped."
_CROWDED_OUT = (
    "The {} processes that programs had left running were killed, since they took over half "
    "the room in the policy's `processes`."
)
_SAW_OOM_KILL = "While it ran, the sandbox's memory was full and some process was killed."


@dataclass
class ProgramFacts:
    """What the host saw of one program."""

    request: StartProgram
    output: Output
    sent: bool = False
    stopped_by: Literal["interrupt", "timeout"] | None = None
    exit: ProgramExit | None = None
    loss: str | None = None
    """Completes "The guest ..."."""
    is_guest_out_of_memory: bool = False
    duration: float = 0


def outcome(facts: ProgramFacts, policy: Policy, notes: Sequence[str]) -> ExecResult:
    status, why = _verdict(facts, policy)
    end, (stdout, stderr) = facts.exit or ProgramExit(), facts.output.streams
    is_known = facts.exit is not None and not end.lost
    signal = end.signal % 128 if is_known else 0
    count = end.left_running
    said = [
        why,
        facts.loss and f"The guest {facts.loss}.",
        facts.loss and not facts.sent and "This happened before it began, so it was not run.",
        facts.loss and LOST_GUEST,
        end.saw_oom_kill and not end.out_of_memory and _SAW_OOM_KILL,
        count and _LEFT_RUNNING.format("a process" if count == 1 else f"{count} processes"),
        end.crowded_out and _CROWDED_OUT.format(end.crowded_out),
    ]
    return ExecResult(
        status=status,
        exit_code=(128 + signal if signal else end.code % 256) if is_known else None,
        signal=signal or None,
        stdout=stdout.text(),
        stderr=stderr.text(),
        stdout_bytes=stdout.head(),
        stderr_bytes=stderr.head(),
        truncated=stdout.truncated or stderr.truncated,
        duration=facts.duration,
        cpu_time=end.cpu_time_us / 1e6,
        peak_memory=end.peak_memory,
        notes=tuple(
            dict.fromkeys(note for note in (*said, *notes) if isinstance(note, str) and note)
        ),
        _errno=end.errno[:20],
        _is_guest_lost=bool(facts.loss),
    )


def _verdict(facts: ProgramFacts, policy: Policy) -> tuple[ExecStatus, str]:
    """A limit that was passed counts even if the program ended before that was noticed."""
    asked, end = facts.request, facts.exit or ProgramExit()
    if 0 < asked.memory < end.peak_memory:
        return "out_of_memory", f"It needed more than {format_size(asked.memory)} of memory."
    if 0 < asked.cpu_time_us < end.cpu_time_us:
        seconds = asked.cpu_time_us / 1e6
        return "cpu_timeout", f"It needed more than {seconds:g} s of processor time."
    has_exited = facts.exit and not end.signal  # in time, though we heard of it late
    if end.timed_out or (facts.stopped_by == "timeout" and not has_exited):
        return "timeout", f"It ran for more than {asked.timeout_ms / 1000:g} s and was stopped."
    if end.out_of_memory or (facts.loss and facts.is_guest_out_of_memory):
        return "out_of_memory", f"The sandbox's memory, {format_size(policy.memory)}, was full."
    if facts.loss:
        return "crashed", ""
    if end.lost:
        return "crashed", "The process that runs programs was killed, and so they all were."
    if facts.stopped_by and (end.signal or not facts.sent):
        return "error", "It was interrupted." if facts.sent else "It was interrupted, and not run."
    if end.signal:
        return "crashed", f"It was killed by {_SIGNALS.get(end.signal, f'signal {end.signal}')}."
    return "error" if end.code else "ok", ""


# Linux's numbers, which the host's may not be.
_SIGNALS = {
    number: f"SIG{name}"
    for number, name in enumerate(
        "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split(),  # noqa: SIM905
        start=1,
    )
}
