"""Undoes what an earlier step may have done to stdin, stdout and stderr."""

import contextlib
import io
import os
import sys
from typing import Any


class Streams:
    def __init__(self) -> None:
        self._descriptors = [os.dup(number) for number in range(3)]
        self._streams = [_open(number) for number in range(3)]

    def restore(self) -> None:
        for number, saved in enumerate(self._descriptors):
            os.dup2(saved, number)
            if _is_closed(self._streams[number]):
                self._streams[number] = _open(number)
        sys.stdin, sys.stdout, sys.stderr = self._streams

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()


def _is_closed(stream: Any) -> bool:
    try:
        return bool(stream.closed)
    except ValueError:  # detached
        return True


def _open(number: int) -> Any:
    """Unbuffered, so that what a step printed survives its crash."""
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
