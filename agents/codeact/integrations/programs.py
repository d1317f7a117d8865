"""What the integrations that run programs share."""

from collections.abc import Sequence

from codeact_harness.errors import ConfigError
from codeact_harness.results import ExecResult
from codeact_harness.sandbox import Sandbox, check_runs_programs

# These frameworks read files through a program's output, and shorten what a model sees.
_MAX_OUTPUT = 10 << 20


def checked(sandbox: Sandbox, user: str) -> Sandbox:
    if not isinstance(sandbox, Sandbox):
        raise ConfigError(f'{user} takes a Sandbox: {user}(Sandbox("container")).')
    check_runs_programs(sandbox)
    return sandbox


def capped(sandbox: Sandbox, timeout: float | None) -> float:
    """A timeout that a model or a remote client has chosen. To some, 0 means none."""
    limit = sandbox.policy.timeout
    return max(0.001, timeout) if timeout is not None and 0 < timeout < limit else limit


def max_output(sandbox: Sandbox, default: int = _MAX_OUTPUT) -> int:
    policy = sandbox.policy
    return policy.max_output if "max_output" in policy.model_fields_set else default


def exit_code(done: ExecResult) -> int:
    """For a framework that always wants one. It is 0 only if all went well."""
    return 0 if done.status == "ok" else done.exit_code or 1


def with_notes(text: str, notes: Sequence[str]) -> str:
    """For a framework whose results have no place for them."""
    gap = "\n" if text and notes and not text.endswith("\n") else ""
    return text + gap + "".join(f"[codeact] {note}\n" for note in notes)
