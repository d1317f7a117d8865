"""From what a run did to SandboxFusion's reply. No I/O."""

import base64
import signal
from typing import Any

from codeact.judge.run import Outcome, Run
from codeact.judge.verdicts import failure_of
from codeact_harness.sandbox import Trial, TrialResult

_KILLED = 128 + signal.SIGKILL


def succeeded(run: Run, outcome: Outcome) -> bool:
    return outcome.ran is not None and failure_of(run.trial, outcome.ran) is None


def reply_to(run: Run, outcome: Outcome) -> dict[str, Any]:
    """For `json_pieces`."""
    notes = [_note(run.build, outcome.built, "The compiler"), _note(run.trial, outcome.ran, "It")]
    return {
        "status": "Success" if succeeded(run, outcome) else "Failed",
        "message": " ".join(filter(None, [*notes, *outcome.problems])),
        "compile_result": _result(outcome.built) if outcome.built else None,
        "run_result": _result(outcome.ran) if outcome.ran else None,
        "files": {name: base64.b64encode(data) for name, data in outcome.files.items()},
    }


def _note(trial: Trial | None, result: TrialResult | None, subject: str) -> str:
    failure = failure_of(trial, result, subject) if trial and result else None
    return failure.message if failure else ""


def _result(result: TrialResult) -> dict[str, Any]:
    """Its status is never "Error", which clients take for a failure of the server's."""
    is_late = result.passed_limit in ("cpu_time", "idle_time")
    return_code = result.exit_code
    if is_late:
        return_code = None
    elif return_code is None or (result.passed_limit and return_code == 0):
        return_code = _KILLED
    return {
        "status": "TimeLimitExceeded" if is_late else "Finished",
        "execution_time": result.duration,
        "cpu_time": result.cpu_time,
        "return_code": return_code,
        "stdout": result.stdout,
        "stderr": result.stderr,
    }
