"""What a trial asks for, and what came of it. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from codeact_harness.common import printable
from codeact_harness.sandbox.programs.outcome import ProgramFacts, shell_code
from codeact_proto.v1 import executor_pb2 as wire

Limit = Literal["memory", "cpu_time", "output", "idle_time"]

_NOT_FOUND = 127


class NoResult(Exception):
    """The guest or the machine has failed, so nothing is known about the program."""

    def __init__(self, cause: str, remedy: str = "Check the machine's load and memory.") -> None:
        super().__init__(f"{cause}. {remedy}")


class MissingProgram(Exception):
    """The guest has no program of that name."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The wire's `Trial` says what the guest does with it."""

    command: Sequence[str]
    stdin: bytes = b""
    cpu_time: float
    memory: int
    max_output: int
    idle_time: float = 0
    timeout: float
    """On the clock, and so it says more about the machine than about the program."""
    builds: bool = False
    as_script: bool = False

    def request(self, folder: str) -> wire.StartProgram:
        return wire.StartProgram(
            arguments=[word.encode() for word in self.command],
            cwd=folder.encode(),
            timeout_ms=math.ceil(self.timeout * 1000),
            cpu_time_us=round(self.cpu_time * 1e6),
            memory=self.memory,
            max_output=self.max_output,
            trial=wire.Trial(
                builds=self.builds,
                as_script=self.as_script,
                idle_ms=math.ceil(self.idle_time * 1000),
            ),
        )


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    passed_limit: Limit | None
    exit_code: int | None
    """As a shell gives it. It is None if the program killed its launcher."""
    signal: int
    stdout: bytes
    stderr: bytes
    duration: float
    cpu_time: float
    peak_memory: int


def trial_result(trial: Trial, facts: ProgramFacts, guest_ended: str | None) -> TrialResult:
    """Raise NoResult for each end that the program has not brought about itself."""
    end = facts.exit
    if end is None:
        raise NoResult(f"the guest {guest_ended or 'gave no result'}")
    stdout, stderr = facts.output.streams
    if end.errno and end.code == _NOT_FOUND:
        raise MissingProgram(trial.command[0])
    if end.errno:
        cause = f"{trial.command[0]} could not be started ({printable(end.errno[:20])})"
        raise NoResult(cause, "Check that it is a program, and the policy's processes and disk.")

    limit = _passed_limit(trial, end, is_cut=stdout.truncated or stderr.truncated)
    if limit is None and (end.timed_out or facts.stopped_by):
        raise NoResult(f"the machine gave it too little processor time in {trial.timeout:g} s")
    if limit is None and (end.out_of_memory or end.saw_oom_kill):
        raise NoResult("the machine ran out of memory while it was within its limit")
    return TrialResult(
        passed_limit=limit,
        exit_code=None if end.lost else shell_code(end),
        signal=end.signal % 128,
        stdout=stdout.head(),
        stderr=stderr.head(),
        duration=facts.duration,
        cpu_time=end.cpu_time_us / 1e6,
        peak_memory=end.peak_memory,
    )


def _passed_limit(trial: Trial, end: wire.ProgramExit, *, is_cut: bool) -> Limit | None:
    if end.peak_memory > trial.memory:
        return "memory"
    if is_cut and not trial.builds:
        return "output"
    if end.cpu_time_us > round(trial.cpu_time * 1e6):
        return "cpu_time"
    return "idle_time" if end.idled else None
