"""The files that a step's code has open."""

import builtins
import contextlib
import gc
import io
import os
import stat
import sys
import weakref
from typing import Any

from codeact_guest.files import journal
from codeact_guest.kernel.interrupts import Interrupts

_BUFFERED = (io.BufferedWriter, io.BufferedRandom)


class WatchedOpen:
    """Takes the place of `open`, and notes in the journal which files were closed in good order.

    A `with` block closes its file on the way out of a stopped step too, as does a crash.
    """

    def __init__(self, notes: journal.Journal, interrupts: Interrupts) -> None:
        self._journal = notes
        self._interrupts = interrupts
        self.__wrapped__ = io.open
        self.__doc__ = io.open.__doc__
        self.__name__ = self.__qualname__ = "open"
        self.__annotations__ = {}
        self._opened_in_step: weakref.WeakSet[Any] = weakref.WeakSet()

    def install(self) -> None:
        vars(builtins)["open"] = vars(io)["open"] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        file = self.__wrapped__(*args, **kwargs)
        if raw := _raw_writer(file):
            self._watch(raw)
            if not _appends(raw):
                self._opened_in_step.add(file)
        return file

    def begin_step(self) -> None:
        self._opened_in_step.clear()

    def step_has_raised(self) -> None:
        """The files that it has yet to close are unfinished."""
        for file in list(self._opened_in_step):
            with contextlib.suppress(OSError, ValueError):  # it is closed
                file.flush()
                self._journal.add(journal.CUT_SHORT, journal.inode_of(os.fstat(file.fileno())))

    def __reduce__(self) -> str:
        return "open"

    __module__ = "builtins"

    def _watch(self, raw: io.FileIO) -> None:
        stops = self._interrupts.count
        handled = id(sys.exception())
        self._journal.add(journal.OPENED, journal.inode_of(os.fstat(raw.fileno())))

        def close() -> None:
            vars(raw).pop("close", None)
            is_cut_short = self._interrupts.delivered and stops != self._interrupts.count
            error = sys.exception() if id(sys.exception()) != handled else None
            is_aborted = isinstance(error, Exception) and not _appends(raw)
            event = journal.ABORTED if is_aborted else journal.CLOSED
            if not (is_cut_short or isinstance(error, MemoryError)):
                with contextlib.suppress(OSError, ValueError):
                    found = os.fstat(raw.fileno())
                    self._journal.add(event, journal.inode_of(found), found.st_size)
            raw.close()

        vars(raw)["close"] = close  # its buffer looks the method up by name


def _appends(raw: io.FileIO) -> bool:
    """Then an error costs nothing that the file held."""
    return "a" in raw.mode


def flush_if_open(path: str) -> None:
    """Finding the writers takes long, so this first looks whether any has that file."""
    file = os.stat(path)
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # It was the listing's own.
            if os.path.samestat(file, os.fstat(int(descriptor))):
                flush(writers())
                return


def writers() -> list[Any]:
    """Python's own buffers in front of regular files, the outermost first."""
    kinds = {io.TextIOWrapper, *_BUFFERED}
    found = [one for one in gc.get_objects() if type(one) in kinds and _raw_writer(one)]
    return sorted(found, key=lambda one: type(one) in _BUFFERED)


def flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # its owner hears of it on closing
            file.flush()


def _raw_writer(file: Any) -> io.FileIO | None:
    with contextlib.suppress(OSError, ValueError):
        buffer = file.buffer if type(file) is io.TextIOWrapper else file
        raw = buffer.raw if type(buffer) in _BUFFERED else None
        if type(raw) is io.FileIO:
            return raw if stat.S_ISREG(os.fstat(raw.fileno()).st_mode) else None
    return None
