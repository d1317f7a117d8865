"""A regular file that is a program's stdin, filled from the host before the program starts."""

import os
from collections.abc import Callable

from codeact_guest.linux import memfd
from codeact_proto.v1.plain import GuestMessage, Input, ProgramEvent


class InputFile:
    """A program can ask for its size, seek in it and map it, which a pipe does not allow."""

    def __init__(self, number: int, post: Callable[[GuestMessage], None]) -> None:
        self._number = number
        self._post = post
        self._file = open(memfd.create("stdin"), "wb")  # noqa: SIM115
        self.is_whole = False

    def deliver(self, message: Input) -> None:
        self._file.write(message.data)
        self.is_whole = message.last
        if not self.is_whole:
            self._post(GuestMessage(program=ProgramEvent(self._number, wants_input=True)))

    def hand_over(self) -> int:
        """Return a descriptor at its start, which the caller closes."""
        with self._file:
            self._file.seek(0)
            return os.dup(self._file.fileno())

    def close(self) -> None:
        self._file.raw.close()
