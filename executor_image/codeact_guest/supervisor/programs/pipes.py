"""The pipes that are programs' stdout and stderr."""

import fcntl
import os
import select

from codeact_guest.capture import Capture
from codeact_guest.supervisor.programs.program import Program

_MAX_DRAINED = 256


class Pipes:
    """What a program has left running would die of a closed pipe, so that is read and dropped."""

    def __init__(self, events: select.epoll) -> None:
        self._events = events
        self._owners: dict[int, Program | None] = {}
        """None once the program has ended."""
        self._watched: set[int] = set()

    def __contains__(self, descriptor: int) -> bool:
        return descriptor in self._owners

    def open(self, program: Program, capture: Capture) -> int:
        """Return the program's end, which the caller closes."""
        pipe, end = os.pipe()
        os.set_blocking(pipe, False)
        program.pipe_inodes.add(os.fstat(pipe).st_ino)
        program.pipes[pipe] = capture
        self._owners[pipe] = program
        return end

    def watch(self, program: Program) -> None:
        if program.is_held_up:
            return
        for pipe in program.pipes.keys() - self._watched:
            self._events.register(pipe, select.EPOLLIN)
            self._watched.add(pipe)

    def read(self, pipe: int) -> Program | None:
        """Return the program, if that now has more output."""
        try:
            data = os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
        except BlockingIOError:
            return None
        if not data:
            self._close(pipe)
            return None
        program = self._owners[pipe]
        if program:
            program.take_output(pipe, data)
            if program.is_held_up:
                self._unwatch(*program.pipes)
        return program

    def release(self, program: Program) -> None:
        """It has ended. Take the rest of its output."""
        for pipe in list(program.pipes):
            self.read(pipe)
            if pipe in program.pipes and program.can_be_heard_late:
                self._close(pipe)
        program.uncredited = 0
        self.watch(program)
        self._owners |= dict.fromkeys(program.pipes)
        drained = [pipe for pipe, owner in self._owners.items() if owner is None]
        for pipe in drained[:-_MAX_DRAINED]:
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        program = self._owners.pop(pipe)
        if program:
            del program.pipes[pipe]
        self._unwatch(pipe)
        os.close(pipe)

    def _unwatch(self, *pipes: int) -> None:
        for pipe in self._watched.intersection(pipes):
            self._watched.remove(pipe)
            self._events.unregister(pipe)
