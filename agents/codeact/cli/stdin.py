"""Our own stdin, for a script that may never read it.

In `while read ...; do codeact exec ...; done` it is the loop's. So the first piece is only looked
at, and is taken when the guest has read it and asks for more.
"""

import contextlib
import ctypes
import io
import os
import select
import stat
import sys
from typing import BinaryIO, cast

_PAGE = 4096


def own_stdin() -> BinaryIO | None:
    try:
        descriptor = sys.stdin.fileno()
        # Otherwise the keys are meant for the shell, or for a pager.
        if os.isatty(descriptor) and not (
            sys.stdout.isatty() and os.tcgetpgrp(descriptor) == os.getpgrp()
        ):
            return None
        os.read(descriptor, 0)  # nohup leaves one that cannot be read
    except (AttributeError, OSError, ValueError):
        return None
    return cast(BinaryIO, _Stdin(descriptor))


class _Stdin(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._seen: int | None = None

    def read(self, size: int = _PAGE, /) -> bytes:
        if self._seen:
            os.read(self._descriptor, self._seen)
        select.select([self._descriptor], [], [])  # it may be non-blocking
        piece = self._peek() if self._seen is None else b""
        self._seen = len(piece)
        return piece or os.read(self._descriptor, size)

    def _peek(self) -> bytes:
        mode = os.fstat(self._descriptor).st_mode
        if stat.S_ISREG(mode):
            return os.pread(self._descriptor, _PAGE, os.lseek(self._descriptor, 0, os.SEEK_CUR))
        if not stat.S_ISFIFO(mode) or sys.platform != "linux":
            return b""
        with contextlib.ExitStack() as stack:
            copy = os.pipe()
            for end in copy:
                stack.callback(os.close, end)
            size = ctypes.CDLL(None).tee(self._descriptor, copy[1], ctypes.c_size_t(_PAGE), 0)
            return os.read(copy[0], size) if size > 0 else b""
