"""The process that starts programs, and adopts whatever they leave behind.

A program's peak memory starts at the size of the process that started it. So this is not the
supervisor, runs as a script, and imports only what is built in.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _struct
import errno
import marshal
import os
import select
import sys
import time

LINK_DESCRIPTOR = 3

# From the supervisor: a program's number, with its stdin, stdout, stderr and a file that holds its
# arguments, variables and folder.
REQUEST, _DESCRIPTORS = _struct.Struct("Q"), _struct.Struct("4i")

# To the supervisor, which has the fields' names.
STARTED, FAILED, REAPED = range(3)
REPORT = _struct.Struct("BQQQQdd")

NOT_FOUND, NOT_STARTED = 127, 126

_PR_SET_CHILD_SUBREAPER = 36
_MSG_CMSG_CLOEXEC = 0x40000000


def spawn(arguments: list[bytes], env: dict[bytes, bytes], descriptors: dict[int, int]) -> int:
    """Start a program in a session of its own. `descriptors` has ours, by their numbers there."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()]
    try:
        return os.posix_spawnp(arguments[0], arguments, env, file_actions=actions, setsid=True)
    except NotImplementedError:  # conda's Python, for one, was built on a libc that could not
        return _fork_and_exec(arguments, env, descriptors)


def _fork_and_exec(
    arguments: list[bytes], env: dict[bytes, bytes], descriptors: dict[int, int]
) -> int:
    listen, tell = os.pipe()
    with open(listen, "rb") as failure:
        with open(tell, "wb", 0) as report:
            if not (child := os.fork()):
                try:
                    os.setsid()
                    for theirs, ours in descriptors.items():
                        os.dup2(ours, theirs)
                    os.execvpe(arguments[0], arguments, env)
                except OSError as error:
                    report.write(b"%d" % (error.errno or errno.EIO))
                finally:
                    os._exit(NOT_STARTED)
        if number := int(failure.read() or 0):
            os.waitpid(child, 0)
            raise OSError(number, os.strerror(number))
    return child


def _report(kind: int, subject: int, detail: int, status: int = 0, *used: float) -> None:
    os.write(LINK_DESCRIPTOR, REPORT.pack(kind, subject, detail, status, *(used or (0, 0, 0))))


def _launch(number: int, streams: list[int], request: int, own_score: bytes) -> None:
    arguments, env, cwd = marshal.loads(os.pread(request, os.fstat(request).st_size, 0))
    subject, code = b"cannot enter " + cwd, NOT_STARTED
    try:
        os.chdir(cwd)
        subject = arguments[0]
        os.putenv(b"PATH", env.get(b"PATH", os.defpath))  # the search goes by ours
        _set("oom_score_adj", b"1000")  # a program is the first to die for lack of memory
        pid = spawn(arguments, env, dict(enumerate(streams)))
    except OSError as error:
        if error.errno == errno.ENOENT and subject is arguments[0]:
            code = NOT_FOUND
        os.write(streams[2], b"codeact: %s: %s\n" % (subject[:1000], str(error.strerror).encode()))
        _report(FAILED, number, error.errno or 0, code << 8)
    else:
        _report(STARTED, number, pid)
    finally:
        _set("oom_score_adj", own_score)
        os.chdir("/")


def _reap() -> None:
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            session = os.getsid(ended.si_pid)
            pid, status, usage = os.wait4(ended.si_pid, 0)
            used = usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime
            _report(REAPED, pid, session, status, *used, time.monotonic())
    except ChildProcessError:
        return


def _set(name: str, value: bytes) -> None:
    try:
        with open(f"/proc/self/{name}", "wb", 0) as file:
            file.write(value)
    except OSError:  # gVisor has none of them
        return


def _prepare() -> None:
    """What is set here outlasts an exec, and the memory that it takes does not."""
    import contextlib
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with contextlib.suppress(OSError):  # a hundred busy programs must not starve the supervisor
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    os.execv(sys.executable, [*sys.orig_argv, "prepared"])


def _serve(own_score: bytes) -> None:
    _set("comm", b"launcher")  # out of the way of `pkill python`
    link = _socket.socket(fileno=LINK_DESCRIPTOR)
    os.set_inheritable(LINK_DESCRIPTOR, False)
    signalled, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # A program would inherit a signal that is ignored, but not one that is handled.
    for name in ("CHLD", "HUP", "INT", "PIPE", "TERM", "XFSZ"):
        _signal.signal(getattr(_signal, f"SIG{name}"), lambda *_: None)
    room = _socket.CMSG_SPACE(_DESCRIPTORS.size)
    while True:
        ready = select.select([LINK_DESCRIPTOR, signalled], [], [])[0]
        if signalled in ready:
            os.read(signalled, 4096)
            _reap()
        if LINK_DESCRIPTOR in ready:
            data, rights, _, _ = link.recvmsg(REQUEST.size, room, _MSG_CMSG_CLOEXEC)
            if not data:
                return
            *streams, request = _DESCRIPTORS.unpack(rights[0][2])
            _launch(REQUEST.unpack(data)[0], streams, request, own_score)
            for descriptor in (*streams, request):
                os.close(descriptor)


if __name__ == "__main__":
    if sys.argv[-1] != "prepared":
        _prepare()
    _serve(sys.argv[1].encode())
