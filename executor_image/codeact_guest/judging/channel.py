"""A script's stdin and stdout, taken out of the way of what the user's code reads and prints."""

import binascii
import os
import pickle
from typing import Any


class Channel:
    """From now on that code reads nothing, and all that it prints goes to stderr."""

    def __init__(self) -> None:
        self._reader = open(os.dup(0), "rb")  # noqa: SIM115
        self._writer = open(os.dup(1), "wb")  # noqa: SIM115
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)

    def read_line(self) -> bytes | None:
        line = self._reader.readline()
        return line if line.endswith(b"\n") else None

    def read_request(self) -> Any:
        """Return None at the end."""
        line = self.read_line()
        return None if line is None else pickle.loads(binascii.a2b_base64(line))

    def write(self, line: bytes) -> None:
        self._writer.write(line)
        self._writer.flush()
