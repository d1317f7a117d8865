"""What steps and programs have left running, which no snapshot can hold."""

import contextlib
import os
import sys
import threading
import traceback

from codeact_guest.kernel.settings.holders import is_written_by_user

_WHY = "it is running"
# Ours, and the helpers that libraries start again by themselves.
_HELPERS = (b"codeact_guest", b"resource_tracker", b"joblib.externals.loky")


def threads_and_processes() -> dict[str, str]:
    """Each by its name, with why it is left out."""
    names = [f"the thread {thread.name}" for thread in threading.enumerate() if _is_a_steps(thread)]
    if "multiprocessing" in sys.modules:
        children = sys.modules["multiprocessing"].active_children()
        forks = [child for child in children if "loky" not in type(child).__module__]
        names += [f"the process {child.name}" for child in forks]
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
    if thread is threading.current_thread():
        return False
    frame = sys._current_frames().get(thread.ident or 0)
    stack = traceback.walk_stack(frame) if frame else ()
    return _has_users_target(thread) or any(is_written_by_user(one.f_globals) for one, _ in stack)


def _has_users_target(thread: threading.Thread) -> bool:
    """A timer that waits has none of the user's code on its stack yet."""
    parts = (thread, getattr(thread, "_target", None), getattr(thread, "function", None))
    modules = [sys.modules.get(getattr(part, "__module__", "")) for part in parts]
    return any(is_written_by_user(vars(module)) for module in modules if module)


def _command(pid: str) -> bytes:
    """Empty for one that has ended."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read(4096)
    except OSError:
        return b""
