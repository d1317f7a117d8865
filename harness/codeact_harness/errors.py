"""Errors, grouped by who must act. Failing guest code is a result and never one of these."""

import difflib
import errno
import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any


class CodeActError(Exception):
    """The base of every error that codeact raises. Each message names its remedy.

    Code that fails in a sandbox is a result, and never one of these.

    Attributes:
        history: The turns of the agent's run that this error ended.
    """

    history: Sequence[Any] = ()


class ConfigError(CodeActError, ValueError):
    """An argument is wrong. Fix the call."""


class PolicyError(ConfigError):
    """A policy is invalid, or the executor cannot enforce it."""


class ExecutorError(CodeActError):
    """A guest could not be built or started. Fix the machine or the image."""


class TransferError(CodeActError, ValueError):
    """A value or a file cannot cross between host and guest. The sandbox is still usable."""


class GuestFileNotFoundError(TransferError, FileNotFoundError):
    pass


class GuestIsADirectoryError(TransferError, IsADirectoryError):
    pass


class GuestNotADirectoryError(TransferError, NotADirectoryError):
    pass


class GuestPermissionError(TransferError, PermissionError):
    pass


class GuestFileTooLargeError(TransferError):
    pass


_BY_ERRNO: dict[str, type[TransferError]] = {
    "ENOENT": GuestFileNotFoundError,
    "EISDIR": GuestIsADirectoryError,
    "ENOTDIR": GuestNotADirectoryError,
    **dict.fromkeys(["EACCES", "EPERM", "EROFS"], GuestPermissionError),
    "EFBIG": GuestFileTooLargeError,
}


def transfer_error(message: str, errno_name: str) -> TransferError:
    """The guest chooses only among these."""
    error = _BY_ERRNO.get(errno_name, TransferError)(message)
    if isinstance(error, OSError):
        error.errno = getattr(errno, errno_name)
    return error


class SandboxClosedError(CodeActError):
    """The sandbox was closed or outlived `Policy.lifetime`. Make a new one."""


class ConflictError(CodeActError):
    """Another worker holds the conversation, or has changed it since. Look at how it stands now."""


class ProtocolError(Exception):
    """A guest sent what no honest guest would. It is ended, and the step reports a crash."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Return a sentence that points from a misspelt name to the valid ones."""
    names = list(valid)
    close = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."


def check_system() -> None:
    if sys.platform == "win32":
        raise ExecutorError("codeact does not run on Windows itself; install it in WSL 2.")


def require(module: str, *, extra: str) -> Any:
    """Import an optional dependency."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs {error.name}, which is not installed. Add codeact-harness's {extra} "
            f'extra: in its folder, run `pip install ".[{extra}]"`.'
        ) from None
