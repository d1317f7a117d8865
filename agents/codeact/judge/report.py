"""What a judge says of a submission."""

from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal[
    "accepted",
    "wrong_answer",
    "time_limit",
    "memory_limit",
    "output_limit",
    "runtime_error",
    "compile_error",
]


@dataclass(frozen=True)
class CaseResult:
    """How a submission did in one case.

    Attributes:
        verdict: "accepted", "wrong_answer", "time_limit", "memory_limit", "output_limit",
            "runtime_error" or "compile_error".
        message: Why it was not accepted. It has no expected value, unless your own `check` or
            `compare` puts one into an error.
        stdout: The start of what it printed, up to the policy's `max_output`.
        stderr: The end of its stderr, or of the compiler's. What a function prints is here too.
        value: What the function returned, in a case with `call` and no `check`.
        exit_code: As a shell gives it. None if it did not run, or if that is not known.
        cpu_time: Processor seconds, of all that it started.
        peak_memory: Bytes, of all that it started.
    """

    verdict: Verdict
    message: str = ""
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)
    value: Any = field(default=None, repr=False)
    exit_code: int | None = None
    cpu_time: float = 0.0
    peak_memory: int = 0


@dataclass(frozen=True)
class Report:
    """How a submission did in all cases. It is true only if it passed.

    Attributes:
        results: One for each case, in order. With `stop_at_failure`, they end at the first failure.
        score: The share of all cases that were accepted, from 0 to 1.
    """

    results: tuple[CaseResult, ...]
    score: float

    @property
    def passed(self) -> bool:
        """Whether every case was accepted."""
        return self.verdict == "accepted"

    @property
    def verdict(self) -> Verdict:
        """That of the first case that failed, or "accepted"."""
        failures = (one.verdict for one in self.results if one.verdict != "accepted")
        return next(failures, "accepted")

    def __bool__(self) -> bool:
        return self.passed
