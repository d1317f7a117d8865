"""The process that starts programs and adopts their orphans, and how the supervisor talks to it.

A program's peak memory starts at the size of the process that started it, and the supervisor's
descriptors must stay out of a program's reach. So the supervisor starts none itself.
"""

import errno
import functools
import os
import struct
from typing import NamedTuple

LINK_DESCRIPTOR = 3

# From the supervisor: a program's number, with its stdin, stdout, stderr and a file that holds its
# marshalled `Launch`.
REQUEST = struct.Struct("Q")

STARTED, FAILED, REAPED = range(3)
REPORT = struct.Struct("BQQQQddQ")

NOT_FOUND = 127
NOT_STARTED = 126


class Launch(NamedTuple):
    arguments: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes
    mark: int
    stack: int
    """How far its stack may grow. With 0, as far as usual."""
    as_script: bool
    """The arguments are `python FILE ...`, and a fork of the launcher is to stand in for that."""


class Report(NamedTuple):
    """From the launcher to the supervisor."""

    kind: int
    subject: int
    """A program's number, or the pid that was reaped."""
    detail: int
    """The program's pid, an errno, or the session of what was reaped."""
    status: int = 0
    peak_memory: int = 0
    cpu_time: float = 0
    time: float = 0
    mark: int = 0


@functools.cache
def own_env() -> dict[bytes, bytes]:
    """Ask once the variables are final. A warm parent asks for all its guests."""
    return dict(os.environb)


def spawn(arguments: list[bytes], env: dict[bytes, bytes], descriptors: dict[int, int]) -> int:
    """Start a program in a session of its own. `descriptors` has ours, by their numbers there."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()]
    try:
        return os.posix_spawnp(arguments[0], arguments, env, file_actions=actions, setsid=True)
    except NotImplementedError:  # conda's Python, for one, was built on a libc that could not
        return _fork_and_exec(arguments, env, descriptors)


def _fork_and_exec(
    arguments: list[bytes], env: dict[bytes, bytes], descriptors: dict[int, int]
) -> int:
    listen, tell = os.pipe()
    with open(listen, "rb") as failure:
        with open(tell, "wb", 0) as report:
            if not (child := os.fork()):
                try:
                    os.setsid()
                    for theirs, ours in descriptors.items():
                        os.dup2(ours, theirs)
                    os.execvpe(arguments[0], arguments, env)
                except OSError as error:
                    report.write(b"%d" % (error.errno or errno.EIO))
                finally:
                    os._exit(NOT_STARTED)
        if number := int(failure.read() or 0):
            os.waitpid(child, 0)
            raise OSError(number, os.strerror(number))
    return child
