"""What steps and programs have left running, which no snapshot can hold."""

import contextlib
import os
import threading

_WHY = "it is running"
# Ours, and the helpers that libraries start again by themselves.
_HELPERS = (b"codeact_guest", b"resource_tracker", b"joblib.externals.loky")


def threads_and_processes() -> dict[str, str]:
    """Each by its name, with why it is left out."""
    names = [f"the thread {thread.name}" for thread in threading.enumerate() if _is_a_steps(thread)]
    with contextlib.suppress(OSError):  # There is no Linux.
        own = _command("self")
        for pid in filter(str.isdigit, os.listdir("/proc")):
            command = _command(pid)
            if command and command != own and not any(helper in command for helper in _HELPERS):
                line = os.fsdecode(command).replace("\0", " ").strip()
                names.append(f"the process {pid} ({line[:60]})")
    return dict.fromkeys(names, _WHY)


def _is_a_steps(thread: threading.Thread) -> bool:
    """A library's own threads come back with the library."""
    parts = (thread, getattr(thread, "_target", None), getattr(thread, "function", None))
    return any(getattr(part, "__module__", None) == "__main__" for part in parts)


def _command(pid: str) -> bytes:
    """Empty for one that has ended."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read(4096)
    except OSError:
        return b""
