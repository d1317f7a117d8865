"""The time by which every deadline is kept. Tests put their own clock here."""

import threading
import time
from collections.abc import Callable

now = time.monotonic


def wait(block: Callable[[float], object], until: float) -> None:
    """`block` takes a timeout. This may return early, so call it in a loop."""
    block(max(0, min(until - now(), threading.TIMEOUT_MAX)))
