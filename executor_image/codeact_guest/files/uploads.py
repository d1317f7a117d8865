"""Writes and removes files for the host.

In a supervisor this opens paths that steps control, so it writes only files that it has just made.
"""

import contextlib
import errno
import os
import stat
from io import BufferedWriter

from codeact_proto.v1.plain import FilePiece

PARTIAL = ".codeact-partial"


class Upload:
    """Takes pieces, and keeps the first failure for `end`."""

    def __init__(self) -> None:
        self._folder = ""
        self._target = ""
        self._mode = 0
        self._failure: Exception | None = None
        self._file: BufferedWriter | None = None

    def add(self, piece: FilePiece) -> None:
        if self._failure is None:
            try:
                self._write(os.fsdecode(piece.path), piece)
            except OSError as error:
                self.fail(_os_error(error.errno, os.fsdecode(piece.path)) if error.errno else error)
            except MemoryError as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error

    def end(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            with contextlib.suppress(OSError):
                os.unlink(self._file.name)
        if self._failure:
            raise self._failure

    def _write(self, path: str, piece: FilePiece) -> None:
        if stat.S_ISDIR(piece.mode):
            os.makedirs(path, exist_ok=True)
            with contextlib.suppress(PermissionError):  # in a pod, a volume's top is root's
                _set_time(path, piece)
                if stat.S_IMODE(piece.mode):
                    os.chmod(path, stat.S_IMODE(piece.mode))
            return
        if piece.offset == 0:
            self._target, self._mode = _target(path, piece)
            if (folder := os.path.dirname(self._target)) != self._folder:
                os.makedirs(folder, exist_ok=True)
                self._folder = folder
            partial = os.path.join(folder, PARTIAL)
            if os.path.lexists(partial):
                os.unlink(partial)
            if stat.S_ISLNK(piece.mode):
                os.symlink(os.fsdecode(piece.data), partial)
                os.replace(partial, path)
                return
            self._file = open(partial, "xb")  # noqa: SIM115
        assert self._file
        self._file.write(piece.data)
        if piece.last:
            self._file.flush()
            os.chmod(self._file.fileno(), stat.S_IMODE(self._mode))
            self._file.close()
            _set_time(self._file.name, piece)
            os.replace(self._file.name, self._target)
            self._file = None


def _set_time(path: str, piece: FilePiece) -> None:
    if piece.modified_ns:
        os.utime(path, ns=(piece.modified_ns, piece.modified_ns))


def _target(path: str, piece: FilePiece) -> tuple[str, int]:
    """The name and the mode that the file is to have."""
    if not piece.overwrites:
        return path, piece.mode
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return os.path.realpath(path), piece.mode
    check_regular(path, mode)
    if not mode & stat.S_IWUSR:
        raise _os_error(errno.EACCES, path)
    return os.path.realpath(path), mode


def remove(path: str) -> None:
    """The top of a volume stays, empty."""
    if os.path.isdir(path) and not os.path.islink(path):
        with contextlib.suppress(PermissionError):
            os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        with contextlib.suppress(OSError):
            os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def check_regular(path: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise _os_error(errno.EISDIR, path)
    if not stat.S_ISREG(mode):
        raise OSError(f"{path} is not a regular file")


def _os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
