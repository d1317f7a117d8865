"""The per-user cache, and the locks that keep two processes from filling it at once."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from codeact_harness.errors import ExecutorError


def cache_folder() -> Path:
    folder = Path(os.environ.get("CODEACT_CACHE") or platformdirs.user_cache_dir("codeact"))
    try:
        folder.expanduser().mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ExecutorError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set CODEACT_CACHE to a folder that you can write to."
        ) from None
    return folder.expanduser().resolve()


@contextmanager
def building(name: str, progress: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other thread or process is building `name`."""
    lock = filelock.FileLock(cache_folder() / f"{name}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        progress("waiting for another build to finish")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
