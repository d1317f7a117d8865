"""Passing descriptors over a Unix socket.

Linux counts those that are on their way for each user, and all guests of a machine share one user.
So a send can be refused because of other sandboxes, until they have received theirs.
"""

import errno
import socket
import time
from collections.abc import Sequence

RETRY_INTERVAL = 0.01
_PATIENCE = 5


def try_to_send(link: socket.socket, data: bytes, descriptors: Sequence[int]) -> bool:
    """Return False if too many are on their way."""
    try:
        socket.send_fds(link, [data], descriptors)
    except OSError as error:
        if error.errno != errno.ETOOMANYREFS:
            raise
        return False
    return True


def send_descriptors(link: socket.socket, data: bytes, descriptors: Sequence[int]) -> None:
    """Wait a few seconds for room, and then raise OSError."""
    give_up = time.monotonic() + _PATIENCE
    while time.monotonic() < give_up:
        if try_to_send(link, data, descriptors):
            return
        time.sleep(RETRY_INTERVAL)
    socket.send_fds(link, [data], descriptors)
