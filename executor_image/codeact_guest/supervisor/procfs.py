"""What /proc says of the guest's processes. Any of them may end at any moment."""

import contextlib
import os
import stat
from collections.abc import Iterator


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def is_zombie(pid: int) -> bool:
    return _state(pid) in (b"Z", b"")


def is_asleep(pid: int) -> bool:
    return _state(pid) == b"S"


def waits_for_itself(pid: int) -> bool:
    """Whether each of its threads waits for a lock, and so none is left to release one."""
    with contextlib.suppress(OSError):
        tasks = os.listdir(f"/proc/{pid}/task")
        return all(b"futex" in _read(f"/proc/{pid}/task/{task}/wchan") for task in tasks)
    return False


def files_being_written(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder := f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.lstat(link := f"{folder}/{name}").st_mode & stat.S_IWUSR:
                    yield os.stat(link)


def _state(pid: int) -> bytes:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
