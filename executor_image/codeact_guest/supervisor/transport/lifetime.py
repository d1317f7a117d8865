"""How a guest ends by itself: with its host, or when its time is up."""

import _thread
import os
import time
from collections.abc import Callable
from typing import NoReturn

from codeact_guest.supervisor.router import Router


def start_vital(work: Callable[[], None]) -> None:
    """Start a thread that takes the guest with it."""

    def run() -> None:
        try:
            work()
        finally:
            os._exit(0)

    _thread.start_new_thread(run, ())  # `threading` would wait for it to begin


def live_out(router: Router) -> NoReturn:
    while router.rescheduled.wait(router.expires - time.monotonic()):
        router.rescheduled.clear()
    os._exit(0)
