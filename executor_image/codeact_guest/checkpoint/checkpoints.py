"""Makes the copy, and has it wait.

The worker reports it on the control socket, with one end of a new link. One byte on that link wakes
the copy, which answers with a frame that has its pid from then on, and its `Losses`.

Each page that either process writes to after the fork has to be copied. So the copy does no more
than it must, and this file goes to the C modules where the Python ones would touch many objects.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import contextlib
import os
import select
import socket
import sys
import threading
import time

from codeact_guest.checkpoint import descriptors, forking, losses
from codeact_guest.control import (
    CONTROL_DESCRIPTOR,
    JOURNAL_DESCRIPTOR,
    NEVER_COSTLY,
    PID,
    REPORT,
    anonymous_memory,
    set_oom_score,
)
from codeact_guest.files.journal import inode_of
from codeact_proto import plain_wire
from codeact_proto.descriptors import send_descriptors
from codeact_proto.framing import frame
from codeact_proto.v1.plain import Losses

# A fork handler can deadlock on a lock that one of a step's threads held.
_FORK_TIMEOUT_MS = 2000
_MAX_NAMES = 20
_MAX_NAME = 200
_ALL_SIGNALS = tuple(_signal.valid_signals())


class Checkpoints:
    """The worker's side. A checkpoint that cannot be made leaves the older one standing."""

    def __init__(self) -> None:
        self.control = socket.socket(fileno=CONTROL_DESCRIPTOR)
        self.control.set_inheritable(False)
        ours = 0, 1, 2, CONTROL_DESCRIPTOR, JOURNAL_DESCRIPTOR
        self._ours = {inode_of(os.fstat(number)) for number in ours}
        self._buffers = descriptors.Buffers()
        self._lost_threads: set[str] = set()
        self._running: set[int] = set()

    def flush_files(self, link: int) -> bool:
        """Return whether steps have any descriptor open."""
        found = descriptors.others(self._ours, link)
        self._buffers.flush(found)
        return bool(found)

    def make(self, step: int, old_link: int) -> socket.socket | None:
        """Return None in the worker. In the copy, return the new link if it ever takes over."""
        is_alone = forking.has_one_thread()
        may_have_files = self.flush_files(old_link) or not is_alone
        threads = set() if is_alone else losses.library_threads()
        self._running = set() if is_alone else {id(one) for one in threading.enumerate()[1:]}
        ends = [end.detach() for end in _socket.socketpair()]
        link, theirs = ends
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL_SIGNALS)
        try:
            if made := forking.clone() if is_alone else forking.fork_away():
                os.close(ends.pop(0))
                self._report(step, made, theirs, is_child=not is_alone)
                return None
            ends.clear()
            self._wait(link, theirs, old_link, threads, may_have_files, is_clone=is_alone)
        finally:
            for end in ends:
                os.close(end)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
            vars(loky)["_executor"] = None
        new_link = socket.socket(fileno=link)
        new_link.setblocking(True)
        return new_link

    def _report(self, step: int, made: int, theirs: int, *, is_child: bool) -> None:
        if not self._hand_over(step, theirs):
            for target in (-made, made):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(target, _signal.SIGKILL)
        if is_child:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(made, 0)

    def _hand_over(self, step: int, theirs: int) -> bool:
        """Give the supervisor the copy's link, once the copy has answered."""
        poll = select.poll()
        poll.register(theirs, select.POLLIN)
        said = poll.poll(_FORK_TIMEOUT_MS) and os.read(theirs, PID.size)
        if not said:
            return False
        (pid,) = PID.unpack(said)
        # Until the supervisor has ranked it, a copy that could be costly is the first to die.
        set_oom_score(pid, 1000 if anonymous_memory("self") > NEVER_COSTLY else 0)
        try:
            send_descriptors(self.control, REPORT.pack(step, pid, time.monotonic()), [theirs])
        except OSError:
            return False
        return True

    def _wait(
        self,
        link: int,
        theirs: int,
        old_link: int,
        threads: set[str],
        may_have_files: bool,
        *,
        is_clone: bool,
    ) -> None:
        try:
            os.setsid()
            os.close(theirs)
            os.dup2(CONTROL_DESCRIPTOR, old_link)
            os.set_blocking(link, True)
            found = descriptors.others(self._ours, link) if may_have_files else ()
            files, cut = descriptors.detach(found)
            os.write(link, PID.pack(os.getpid()))
            if os.read(link, 1):
                if is_clone:
                    forking.become_whole()
                self._lost_threads |= threads
                answer = PID.pack(os.getpid()) + plain_wire.serialize(self._take_over(files, cut))
                os.write(link, frame(answer))
                return
        except BaseException:
            os._exit(1)
        os._exit(0)

    def _take_over(self, files: list[descriptors.OpenFile], cut: set[int]) -> Losses:
        databases, files = losses.close_databases(files)
        written = descriptors.catch_up(files)
        variables = []
        with contextlib.suppress(Exception):  # a step can make any object behave in any way
            namespace = vars(sys.modules["__main__"])
            variables = losses.broken_variables(namespace, databases, self._running, cut)
        locked = [file.path for file in files if file.is_locked]
        return Losses(*map(_bounded, (variables, written, locked, sorted(self._lost_threads))))


def _bounded(names: list[str]) -> list[str]:
    some = list(dict.fromkeys(names))[:_MAX_NAMES]
    return [name[:_MAX_NAME].encode(errors="replace").decode() for name in some]
