"""A user's script: reading it, and how its step counts as a process."""

import io
import tokenize
from pathlib import Path

from codeact_harness.common import decode_text, read_file
from codeact_harness.errors import ConfigError
from codeact_harness.results import StepResult


def read_script(path: Path) -> str:
    try:
        return decode_script(read_file(path))
    except ValueError as error:
        raise ConfigError(f"Cannot read the script {path}: {error}") from None


def decode_script(data: bytes) -> str:
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    except SyntaxError:
        encoding = "utf-8"
    return decode_text(data) if encoding.startswith("utf-8") else data.decode(encoding)


def exit_code(result: StepResult) -> int:
    """What a shell would have seen, with timeout(1)'s 124 for the deadline."""
    if result.error is None:
        return 0
    if result.status in ("timeout", "out_of_memory"):
        return 124 if result.status == "timeout" else 137
    if result.exit_code is None:
        return 130 if result.error.type == "KeyboardInterrupt" else 1
    return result.exit_code


def error_text(result: StepResult, name: str) -> str:
    """What Python would have added to stderr, and then the sandbox's own notes."""
    error = result.error
    lines = []
    if error and result.exit_code is None:
        own = error.message if error.type == "SystemExit" else error.traceback.rstrip()
        lines.append(own.replace(f"<step {result.step}>", name) or f"{error.type}: {error.message}")
    return "".join(f"{line}\n" for line in [*lines, *result.notes])
