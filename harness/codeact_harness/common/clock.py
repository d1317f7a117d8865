"""The time by which every deadline is kept. Tests put their own clock here."""

import math
import time

now = time.monotonic

_LONGEST_SLEEP = 86_400


def sleep_time(until: float) -> float | None:
    """How long to sleep before looking at the clock again. None is until something happens."""
    if until == math.inf:
        return None
    return max(0, min(until - now(), _LONGEST_SLEEP))
