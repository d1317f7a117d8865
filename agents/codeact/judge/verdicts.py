"""From what was measured of a trial to a verdict. No I/O."""

from typing import NamedTuple

from codeact.judge.limits import Limits
from codeact.judge.report import CaseResult, Verdict
from codeact_harness.common import format_size, printable
from codeact_harness.errors import ConfigError
from codeact_harness.sandbox import NoResult, Trial, TrialResult, signal_name
from codeact_proto.judging import NOT_PLAIN, RAISED, CheckExit, Reply

_MAX_MESSAGE = 500


class Ruling(NamedTuple):
    verdict: Verdict
    message: str = ""


ACCEPTED = Ruling("accepted")


def failure_of(trial: Trial, ran: TrialResult, subject: str = "It") -> Ruling | None:
    """None if it ended well, whatever its answer."""
    match ran.passed_limit:
        case "memory":
            size = format_size(trial.memory)
            return Ruling("memory_limit", f"{subject} needed more than {size} of memory.")
        case "output":
            size = format_size(trial.max_output)
            return Ruling("output_limit", f"{subject} wrote more than {size}.")
        case "cpu_time":
            seconds = trial.cpu_time
            return Ruling("time_limit", f"{subject} needed over {seconds:g} s of processor time.")
        case "idle_time":
            seconds = trial.idle_time
            return Ruling("time_limit", f"{subject} slept or waited for over {seconds:g} s.")
    if ran.exit_code is None:
        return Ruling("runtime_error", f"{subject} killed the process that had started it.")
    if ran.signal:
        return Ruling("runtime_error", f"{subject} was killed by {signal_name(ran.signal)}.")
    if ran.exit_code:
        return Ruling("runtime_error", f"{subject} exited with code {ran.exit_code}.")
    return None


def failure_of_reply(reply: Reply | None) -> Ruling | None:
    if reply is None:
        return Ruling("runtime_error", "It ended before its function returned.")
    if reply.kind == RAISED:
        name = reply.value if isinstance(reply.value, str) else "an error"
        return Ruling("runtime_error", f"It raised {name}: {reply.message}".removesuffix(": "))
    if reply.kind == NOT_PLAIN:
        return Ruling("wrong_answer", f"Its result cannot be checked: {reply.message}.")
    return None


def ruling_of_check(check: Trial, checked: TrialResult) -> Ruling:
    """Raise if the check has failed in a way that no submission could cause."""
    said = checked.stderr[-_MAX_MESSAGE * 4 :].decode(errors="replace")
    last_line = said.rstrip().rpartition("\n")[2]
    has_called = bool(checked.stdout)
    if checked.passed_limit or checked.exit_code not in list(CheckExit):
        failure = failure_of(check, checked, "The check")
        assert failure
        if has_called:  # A result of the submission's may have led it there.
            return failure
        if checked.passed_limit:
            raise ConfigError(f"{failure.message} It had not yet called the submission.")
        raise NoResult(f"the check's script failed ({printable(last_line)})")
    if checked.exit_code == CheckExit.BROKEN:
        raise ConfigError(f"A case's check is broken. {printable(last_line)}")
    if checked.exit_code == CheckExit.SUBMISSION_FAILED:
        return Ruling("runtime_error", last_line)
    if checked.exit_code == CheckExit.FAILED:
        return Ruling("wrong_answer", last_line)
    return ACCEPTED


def case_result(
    ruling: Ruling, ran: TrialResult, limits: Limits, stdout: bytes = b"", value: object = None
) -> CaseResult:
    kept = limits.policy.max_output
    return CaseResult(
        verdict=ruling.verdict,
        message=printable(ruling.message[:_MAX_MESSAGE]),
        stdout=stdout[:kept].decode(errors="replace"),
        stderr=ran.stderr[-kept:].decode(errors="replace"),
        value=value,
        exit_code=ran.exit_code,
        cpu_time=ran.cpu_time,
        peak_memory=ran.peak_memory,
    )
