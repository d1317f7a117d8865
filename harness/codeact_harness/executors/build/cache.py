"""Folders in the per-user cache.

A folder is filled under a temporary name and then renamed, and the files at its top are checked
against their checksums before use. So a race or a download cut short leaves nothing that a guest
would load.
"""

import functools
import json
import shutil
import stat
import zlib
from collections.abc import Callable
from pathlib import Path

from codeact_harness.common.cache import building, cache_folder
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress

_CHECKSUMS = "checksums.json"


def cached(name: str, fill: Callable[[Path], None], progress: Progress) -> Path:
    """Return the folder `name`, which `fill` makes if it is missing or damaged."""
    folder = cache_folder() / name
    if _is_whole(folder):
        return folder
    try:
        with building(name.replace("/", "-"), progress):
            if not _is_whole(folder):
                partial = folder.with_name(f"{folder.name}.partial")
                for stale in (partial, folder):
                    shutil.rmtree(stale, ignore_errors=True)
                partial.mkdir(parents=True)
                try:
                    fill(partial)
                    checksums = {path.name: _checksum(path) for path in partial.iterdir()}
                    (partial / _CHECKSUMS).write_text(json.dumps(checksums))
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise ExecutorError(
            f"Cannot fill {folder}: {error}. Make room, or set CODEACT_CACHE to another folder."
        ) from None
    return folder


def _is_whole(folder: Path) -> bool:
    try:
        expected = json.loads((folder / _CHECKSUMS).read_bytes())
        return all(_checksum(folder / name) == checksum for name, checksum in expected.items())
    except (OSError, ValueError):
        return False


def _checksum(path: Path) -> int:
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        return 0
    return _read_checksum(path, found.st_size, found.st_ctime_ns)


@functools.lru_cache(maxsize=1024)
def _read_checksum(path: Path, *version: int) -> int:
    """Against accidents, and quick. Downloads are checked with SHA-256 as they arrive."""
    checksum = 0
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            checksum = zlib.crc32(data, checksum)
    return checksum
