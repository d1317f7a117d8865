"""Runs a file in a fork of the launcher, as `python FILE` would run it.

The fork never returns, and ends without Python's own clean-up, which would copy every page that it
shares with the launcher. So this does the parts of a start and an end that a script can observe.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would turn each number into an enum.
import atexit
import builtins
import contextlib
import ctypes
import errno
import gc
import importlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from codeact_guest.launcher import NOT_STARTED, Launch, own_env
from codeact_guest.linux import memfd, seccomp

# What a judge's own scripts need, and what most submissions import.
_WARM_MODULES = (
    "codeact_guest.judging.calls codeact_guest.judging.check "
    "bisect collections functools heapq itertools math re string typing"
)
_PYTHONS_SIGNALS = {
    _signal.SIGCHLD: _signal.SIG_DFL,
    _signal.SIGHUP: _signal.SIG_DFL,
    _signal.SIGINT: _signal.default_int_handler,
    _signal.SIGPIPE: _signal.SIG_IGN,
    _signal.SIGTERM: _signal.SIG_DFL,
    _signal.SIGXFSZ: _signal.SIG_IGN,
}
_USUAL_RECURSION = 1000
_LARGEST_INT = 2**31 - 1
_FLUSH_FAILED = 120
_MAX_DESCRIPTORS = 1 << 16

_flush_c_streams = ctypes.CDLL(None).fflush
# The launcher has one thread, so Python has nothing to mend after a fork, and would take long to.
_fork: Callable[[], int] = ctypes.PyDLL(None).fork
_streams: dict[str, Any] = {}


def warm_up() -> None:
    """Do once what every script would have to. A warm parent calls it for all its guests."""
    if not _streams:
        for name in _WARM_MODULES.split():
            importlib.import_module(name)
        _open_streams()
        own_env()


class Scripts:
    """Makes the launcher look like a new interpreter, so that its forks have little left to do."""

    def __init__(self, reseed: Callable[[], None] | None) -> None:
        warm_up()
        self._reseed = reseed
        self._env = own_env()
        self._arguments: list[bytes] = []
        self._path = ""
        # Their finalisers would close descriptors that a script has by then.
        self._replaced = [sys.modules["__main__"], sys.stdin, sys.stdout, sys.stderr]
        for name, stream in _streams.items():
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)

    def start(self, launch: Launch, streams: list[int]) -> int:
        """Return its pid."""
        if not self._arguments:
            _hide_our_frames()
        if launch.env != self._env:
            self._take_env(launch.env)
        if launch.arguments != self._arguments:
            self._take_arguments(launch.arguments)
        gc.freeze()
        child = _fork()
        if child < 0:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        if child:
            return child
        try:
            _leave_launcher(streams)
            if self._reseed:
                self._reseed()
            _run(self._path)
        finally:
            os._exit(NOT_STARTED)

    def _take_env(self, env: dict[bytes, bytes]) -> None:
        for name in self._env.keys() - env.keys():
            del os.environb[name]
        for name, value in env.items() - self._env.items():
            os.environb[name] = value
        self._env = env

    def _take_arguments(self, arguments: list[bytes]) -> None:
        self._arguments = arguments
        sys.orig_argv = [os.fsdecode(word) for word in arguments]
        sys.argv = sys.orig_argv[1:]
        self._path = os.path.abspath(sys.argv[0])
        sys.path[0] = os.path.dirname(self._path)


def _leave_launcher(streams: list[int]) -> None:
    os.setsid()
    _signal.set_wakeup_fd(-1)
    for number, handler in _PYTHONS_SIGNALS.items():
        _signal.signal(number, handler)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    os.closerange(len(streams), _MAX_DESCRIPTORS)
    seccomp.stop_hiding()
    vars(threading.main_thread())["_native_id"] = threading.get_native_id()


def _open_streams() -> None:
    """A stream learns its kind as it is opened, so meanwhile we have a file and two pipes there."""
    with contextlib.ExitStack() as stack:
        file = memfd.create("stdin")
        reader, writer = os.pipe()
        for descriptor in (file, reader, writer):
            stack.callback(os.close, descriptor)
        for number, like in enumerate((file, writer, writer)):
            own = os.dup(number)
            stack.callback(os.close, own)
            stack.callback(os.dup2, own, number)
            os.dup2(like, number)
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            _streams[name] = _open_stream(number, name)


def _open_stream(number: int, name: str) -> Any:
    is_stderr = name == "stderr"
    stream: Any = open(  # noqa: SIM115
        number,
        "w" if number else "r",
        buffering=1 if is_stderr else -1,
        encoding="utf-8",
        errors="backslashreplace" if is_stderr else "surrogateescape",
        newline="\n",
        closefd=False,
    )
    stream.buffer.raw.name = f"<{name}>"
    return stream


def _run(path: str) -> NoReturn:
    sys.modules["__main__"] = _main_module(path)
    code = _execute(path)
    _shut_down()
    failure = _flush_streams()
    if failure:
        code = _FLUSH_FAILED
        sys.__excepthook__(type(failure), failure.with_traceback(None), None)
    _release_globals()
    _flush_streams()
    _flush_c_streams(None)
    if code is None:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        _signal.raise_signal(_signal.SIGINT)
    os._exit(code or 0)


def _main_module(path: str) -> ModuleType:
    main = ModuleType("__main__")
    main.__loader__ = SourceFileLoader("__main__", path)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    vars(main).update(__builtins__=builtins, __file__=path, __cached__=None)
    return main


def _execute(path: str) -> int | None:
    """Return the exit code, or None if the script is to die of SIGINT."""
    try:
        with open(path, "rb", 0) as file:
            code = compile(file.readall(), path, "exec", dont_inherit=True)
        FunctionType(code, vars(sys.modules["__main__"]))()
    except SystemExit as end:
        return _exit_code(end)
    except BaseException as error:
        assert error.__traceback__
        uncaught = error.with_traceback(error.__traceback__.tb_next)
    else:
        return 0
    try:
        sys.excepthook(type(uncaught), uncaught, uncaught.__traceback__)
    except SystemExit as end:
        return _exit_code(end)
    except BaseException as error:
        sys.__excepthook__(type(error), error, error.__traceback__)
    return None if type(uncaught) is KeyboardInterrupt else 1


def _exit_code(end: SystemExit) -> int:
    if end.code is None:
        return 0
    if isinstance(end.code, int):
        return end.code & 0xFF if -(2**63) <= end.code < 2**63 else 0xFF
    with contextlib.suppress(Exception):
        print(end.code, file=sys.stderr)
    return 1


def _hide_our_frames() -> None:
    """They lie below the script's, and must not count against its recursion limit."""
    real = sys.setrecursionlimit
    for least in itertools.count(1):
        try:
            real(least)
        except RecursionError:
            continue
        real(_LARGEST_INT)
        break
    # The script will stand two frames above this one. Before 3.12, a builtin's call counts too.
    ours = least - (1 if sys.version_info < (3, 12) else 0)
    shown = _USUAL_RECURSION

    def setrecursionlimit(limit: int, /) -> None:
        nonlocal shown
        real(limit + ours if isinstance(limit, int) and 0 < limit < _LARGEST_INT - ours else limit)
        shown = limit

    def getrecursionlimit() -> int:
        return shown

    vars(sys).update(setrecursionlimit=setrecursionlimit, getrecursionlimit=getrecursionlimit)
    setrecursionlimit(shown)


def _shut_down() -> None:
    with contextlib.suppress(BaseException):
        vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    # Python would freeze the daemons that lose their globals.
    threading.excepthook = lambda _: None


def _flush_streams() -> BaseException | None:
    failure = None
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name, None)
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except BaseException as error:
            failure = error
    return failure


class _Witness:
    pass


def _release_globals() -> None:
    """Finalisers run, and files that were left open are written, in the order that Python has."""
    gc.collect()  # This puts each file before its buffer, for the next collection.
    sys.stdout = sys.__stdout__
    sys.stderr = sys.__stderr__
    witness = _Witness()
    survivor = weakref.ref(witness)
    with contextlib.suppress(KeyError, TypeError):
        vars(sys.modules.pop("__main__"))["__witness__"] = witness
    del witness
    gc.collect()
    if survivor():  # Another module holds them, which Python would clear too.
        for holder in gc.get_referrers(survivor()):
            if isinstance(holder, dict):
                _clear(holder)
        gc.collect()


def _clear(namespace: dict[str, Any]) -> None:
    """Data before code, since a finaliser may use that."""
    for name, value in list(namespace.items()):
        is_code = callable(value) or isinstance(value, ModuleType)
        del value
        if not (is_code or str(name).startswith("__")):
            namespace[name] = None
