"""The time by which every deadline is kept. Tests put their own clock here."""

import threading
import time

now = time.monotonic


def wait(waitable: threading.Event | threading.Condition, until: float) -> None:
    """It may return early, so call it in a loop."""
    waitable.wait(max(0, min(until - now(), threading.TIMEOUT_MAX)))
