"""From what happened to a program to its result. No I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass

from codeact_harness.common import format_size, printable
from codeact_harness.policy import Policy
from codeact_harness.results import ExecResult, ExecStatus
from codeact_harness.sandbox.losses import Loss
from codeact_harness.sandbox.operation import Facts
from codeact_proto.v1.executor_pb2 import ProgramExit, StartProgram

_LEFT_RUNNING = "It left {} running. Whatever that prints from now on is dropped."
_CROWDED_OUT = (
    "The {} processes that programs had left running were killed, since they took over half "
    "the room in the policy's `processes`."
)
_SAW_OOM_KILL = "While it ran, the sandbox's memory was full and some process was killed."


@dataclass(kw_only=True)
class ProgramFacts(Facts):
    """What the host saw of one program."""

    request: StartProgram
    exit: ProgramExit | None = None
    loss: Loss | None = None


def outcome(facts: ProgramFacts, policy: Policy, notes: Sequence[str]) -> ExecResult:
    status, why = _verdict(facts, policy)
    end = facts.exit or ProgramExit()
    exit_code = None
    signal = 0
    if facts.exit is not None and not end.lost:
        signal = end.signal % 128
        exit_code = shell_code(end)
    all_notes = [why, *_loss_notes(facts), *_exit_notes(end), *notes]
    stdout, stderr = facts.output.streams
    return ExecResult(
        status=status,
        exit_code=exit_code,
        signal=signal or None,
        stdout=stdout.text(),
        stderr=stderr.text(),
        stdout_bytes=stdout.head(),
        stderr_bytes=stderr.head(),
        truncated=stdout.truncated or stderr.truncated,
        duration=facts.duration,
        cpu_time=end.cpu_time_us / 1e6,
        peak_memory=end.peak_memory,
        notes=tuple(dict.fromkeys(filter(None, all_notes))),
        errno=printable(end.errno[:20]) or None,
        guest_lost=facts.loss is not None,
    )


def _loss_notes(facts: ProgramFacts) -> list[str]:
    if facts.loss is None:
        return []
    notes = [f"The guest {facts.loss.reason}."]
    if not facts.sent:
        notes.append("This happened before it began, so it was not run.")
    return [*notes, facts.loss.note]


def _exit_notes(end: ProgramExit) -> list[str]:
    notes = []
    if end.saw_oom_kill and not end.out_of_memory:
        notes.append(_SAW_OOM_KILL)
    if end.left_running:
        count = "a process" if end.left_running == 1 else f"{end.left_running} processes"
        notes.append(_LEFT_RUNNING.format(count))
    if end.crowded_out:
        notes.append(_CROWDED_OUT.format(end.crowded_out))
    return notes


def _verdict(facts: ProgramFacts, policy: Policy) -> tuple[ExecStatus, str]:
    """A limit that was passed counts even if the program ended before that was noticed."""
    asked = facts.request
    end = facts.exit or ProgramExit()
    if 0 < asked.memory < end.peak_memory:
        return "out_of_memory", f"It needed more than {format_size(asked.memory)} of memory."
    if 0 < asked.cpu_time_us < end.cpu_time_us:
        seconds = asked.cpu_time_us / 1e6
        return "cpu_timeout", f"It needed more than {seconds:g} s of processor time."
    has_exited = facts.exit and not end.signal  # in time, though we heard of it late
    if end.timed_out or (facts.stopped_by == "timeout" and not has_exited):
        return "timeout", f"It ran for more than {asked.timeout_ms / 1000:g} s and was stopped."
    if end.out_of_memory or (facts.loss and facts.loss.out_of_memory):
        return "out_of_memory", f"The sandbox's memory, {format_size(policy.memory)}, was full."
    if facts.loss:
        return "crashed", ""
    if end.lost:
        return "crashed", "The process that runs programs was killed, and so they all were."
    if facts.stopped_by and (end.signal or not facts.sent):
        return "error", "It was interrupted." if facts.sent else "It was interrupted, and not run."
    if end.signal:
        return "crashed", f"It was killed by {signal_name(end.signal)}."
    return "error" if end.code else "ok", ""


def shell_code(end: ProgramExit) -> int:
    signal = end.signal % 128
    return 128 + signal if signal else end.code % 256


def signal_name(number: int) -> str:
    return _SIGNALS.get(number, f"signal {number}")


# Linux's numbers, which the host's may not be.
_SIGNALS = {
    number: f"SIG{name}"
    for number, name in enumerate(
        "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split(),  # noqa: SIM905
        start=1,
    )
}
