"""The per-user cache, and the locks that keep two processes from filling it at once."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from codeact_harness.errors import ExecutorError


def cache_path() -> Path:
    """Where it is, or would be."""
    folder = Path(os.environ.get("CODEACT_CACHE") or platformdirs.user_cache_dir("codeact"))
    return folder.expanduser().resolve()


def cache_folder() -> Path:
    folder = cache_path()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ExecutorError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set CODEACT_CACHE to a folder that you can write to."
        ) from None
    return folder


def empty_file() -> str:
    """To mount over what a guest must not read."""
    path = cache_folder() / "empty-file"
    if not path.exists():
        path.touch()
        path.chmod(0o644)
    return str(path)


def empty_folder() -> str:
    path = cache_folder() / "empty-folder"
    if not path.exists():
        path.mkdir(exist_ok=True)
        path.chmod(0o755)
    return str(path)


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
