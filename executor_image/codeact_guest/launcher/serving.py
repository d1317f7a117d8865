"""The launcher's own work: start what the supervisor asks for, and report each process's end."""

import _signal  # type: ignore[import-not-found]  # `signal` would turn each number into an enum.
import contextlib
import errno
import marshal
import os
import resource
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from codeact_guest import launcher
from codeact_guest.control import MARK_LIMIT, mark_of
from codeact_guest.launcher import LINK_DESCRIPTOR, REPORT, REQUEST, Launch, Report
from codeact_guest.linux import seccomp
from codeact_proto import LARGEST_STACK

if TYPE_CHECKING:
    from codeact_guest.launcher.script import Scripts

# A program would inherit a signal that is ignored, but not one that is handled.
_HANDLED = (
    _signal.SIGCHLD,
    _signal.SIGHUP,
    _signal.SIGINT,
    _signal.SIGPIPE,
    _signal.SIGTERM,
    _signal.SIGXFSZ,
)
_FIRST_TO_DIE = 1000
_DESCRIPTORS = struct.Struct("4i")
_CLOSE_ON_EXEC = 0x40000000  # MSG_CMSG_CLOEXEC


def serve(
    oom_score: int, for_trials: bool, runs_scripts: bool, reseed: Callable[[], None] | None = None
) -> None:
    scripts = None
    if runs_scripts:
        from codeact_guest.launcher.script import Scripts

        scripts = Scripts(reseed)
    starter = _Starter(oom_score, scripts)
    with contextlib.suppress(OSError), open("/proc/self/comm", "wb", 0) as name:
        name.write(b"launcher")  # Out of the way of `pkill python`.
    with contextlib.suppress(OSError):  # A hundred busy programs must not starve the supervisor.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    seccomp.adopt_orphans()
    if for_trials:
        seccomp.hide_from_steps()  # Or a trial could rewrite what we report of it.
        seccomp.restrain_trials()

    link = socket.socket(fileno=LINK_DESCRIPTOR)
    link.set_inheritable(False)
    signalled, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in _HANDLED:
        _signal.signal(number, lambda *_: None)
    room = socket.CMSG_SPACE(_DESCRIPTORS.size)
    while True:
        ready = select.select([LINK_DESCRIPTOR, signalled], [], [])[0]
        if signalled in ready:
            os.read(signalled, 4096)
            _reap()
        if LINK_DESCRIPTOR in ready:
            data, rights, _, _ = link.recvmsg(REQUEST.size, room, _CLOSE_ON_EXEC)
            if not data:
                return
            descriptors = _DESCRIPTORS.unpack(rights[0][2])
            *streams, request = descriptors
            launch = Launch(*marshal.loads(os.pread(request, os.fstat(request).st_size, 0)))
            starter.start(REQUEST.unpack(data)[0], launch, streams)
            for descriptor in descriptors:
                os.close(descriptor)


class _Starter:
    """A program inherits its settings from us, so we take them on while we start it."""

    def __init__(self, oom_score: int, scripts: "Scripts | None") -> None:
        self._own_score = oom_score
        self._scripts = scripts
        self._usual_stack = resource.getrlimit(resource.RLIMIT_STACK)
        self._score_file: int | None = None
        # Opened now, since a hidden process cannot open it. gVisor has none.
        with contextlib.suppress(OSError):
            self._score_file = os.open("/proc/self/oom_score_adj", os.O_WRONLY)

    def start(self, number: int, launch: Launch, streams: list[int]) -> None:
        subject = b"cannot enter " + launch.cwd
        try:
            os.chdir(launch.cwd)
            subject = launch.arguments[0]
            self._take_on(launch)
            pid = self._start(launch, streams)
        except OSError as error:
            is_missing = error.errno == errno.ENOENT and subject is launch.arguments[0]
            code = launcher.NOT_FOUND if is_missing else launcher.NOT_STARTED
            why = str(error.strerror).encode()
            os.write(streams[2], b"codeact: %s: %s\n" % (subject[:1000], why))
            _send(Report(launcher.FAILED, number, error.errno or 0, code << 8))
        else:
            _send(Report(launcher.STARTED, number, pid))
        finally:
            self._set_oom_score(self._own_score)
            resource.setrlimit(resource.RLIMIT_STACK, self._usual_stack)
            os.chdir("/")

    def _start(self, launch: Launch, streams: list[int]) -> int:
        if launch.as_script and self._scripts:
            return self._scripts.start(launch, streams)
        os.putenv(b"PATH", launch.env.get(b"PATH", os.defpath))  # The search goes by ours.
        return launcher.spawn(launch.arguments, launch.env, dict(enumerate(streams)))

    def _take_on(self, launch: Launch) -> None:
        self._set_oom_score(_FIRST_TO_DIE)
        with contextlib.suppress(OSError, ValueError):  # The machine has a lower limit.
            resource.setrlimit(MARK_LIMIT, (launch.mark, launch.mark))
        if launch.stack:
            most = self._usual_stack[1]
            largest = LARGEST_STACK if most < 0 else min(most, LARGEST_STACK)
            resource.setrlimit(resource.RLIMIT_STACK, (min(launch.stack, largest), most))

    def _set_oom_score(self, score: int) -> None:
        if self._score_file is not None:
            with contextlib.suppress(OSError):
                os.write(self._score_file, b"%d" % score)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            session = os.getsid(ended.si_pid)
            mark = mark_of(ended.si_pid)
            pid, status, usage = os.wait4(ended.si_pid, 0)
            peak = usage.ru_maxrss * 1024
            cpu_time = usage.ru_utime + usage.ru_stime
            now = time.monotonic()
            _send(Report(launcher.REAPED, pid, session, status, peak, cpu_time, now, mark))


def _send(report: Report) -> None:
    os.write(LINK_DESCRIPTOR, REPORT.pack(*report))
