"""What `python script.py` does after the script's last line."""

import atexit
import contextlib
import gc
import sys
import threading
from types import ModuleType
from typing import Any

from codeact_guest.kernel import open_files

_usual_hooks = [sys.excepthook]


def begin(namespace: dict[str, Any]) -> None:
    sys.argv = namespace.pop("__argv__", sys.argv)
    _usual_hooks.append(sys.excepthook)
    stdout: Any = sys.stdout
    stdout.reconfigure(errors="surrogateescape")
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115


def report(error: BaseException) -> bool:
    """Return whether the script has a hook of its own for an error that ends it."""
    if isinstance(error, SystemExit) or sys.excepthook in _usual_hooks:
        return False
    with contextlib.suppress(Exception):
        sys.excepthook(type(error), error, error.__traceback__)
        return True
    return False


def finish(namespace: dict[str, Any]) -> None:
    """No step can follow it."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    threading.excepthook = lambda _: None  # Python would freeze the daemons that lose their globals
    open_files.flush(open_files.writers())  # the collector may close a file before its buffer
    # The latest first, and data before code, since a finaliser may use what came before it.
    for is_code in (False, True):
        for name in reversed(list(namespace)):
            if not name.startswith("__") and _is_code(namespace.get(name)) == is_code:
                namespace.pop(name, None)
        gc.collect()
    for file in open_files.writers():
        with contextlib.suppress(OSError, ValueError):
            file.close()


def _is_code(value: object) -> bool:
    return callable(value) or isinstance(value, ModuleType)
