"""The default-deny seccomp filter around a parent and its guests, compiled by libseccomp.

Each guest adds the supervisor's own filter, as in a container, which takes `FOR_THE_PARENT` away.
"""

import ctypes
import errno
import functools
import os
import socket
import tempfile
from collections.abc import Iterable

from codeact_harness.errors import ExecutorError
from codeact_harness.executors.bubblewrap import preflight

_FILES = """
access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr
flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents
getdents64 getxattr ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek
lsetxattr lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv
preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv removexattr rename
renameat renameat2 rmdir sendfile setxattr splice stat statfs statx symlink symlinkat
sync_file_range tee truncate umask unlink unlinkat utime utimensat utimes write writev
"""
_MEMORY = """
brk madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap msync munlock
munlockall munmap pkey_alloc pkey_free pkey_mprotect
"""
_PROCESSES = """
arch_prctl capget capset clone execve execveat exit exit_group fork get_robust_list getcpu getegid
geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid
getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set pidfd_open prctl prlimit64 rseq
sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam
sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam
sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setfsgid setfsuid setgid
setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo
times uname vfork wait4 waitid
"""
_SIGNALS_AND_TIME = """
alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause
pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd
signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
timerfd_create timerfd_gettime timerfd_settime tkill
"""
_WAITING = """
epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex
futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 select
"""
_COMMUNICATION = """
accept accept4 bind connect getpeername getsockname getsockopt listen msgctl msgget msgrcv msgsnd
recvfrom recvmmsg recvmsg semctl semget semop semtimedop sendmmsg sendmsg sendto setsockopt shmat
shmctl shmdt shmget shutdown socketpair
"""
FOR_THE_PARENT = ("clone3", "mount", "unshare")
ALLOWED = (
    *(_FILES + _MEMORY + _PROCESSES + _SIGNALS_AND_TIME + _WAITING + _COMMUNICATION).split(),
    *FOR_THE_PARENT,
)

# By their first argument. Netlink is for reading back the interfaces, before any step.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)
_NARROWED = {"socket": _FAMILIES, "personality": (0, 0xFFFFFFFF)}

# As on an older kernel, so that libraries fall back to an older call.
_DENY = 0x50000 | errno.ENOSYS
_ALLOW = 0x7FFF0000
_EQUAL = 4


class _Comparison(ctypes.Structure):
    _fields_ = (
        *(("argument", ctypes.c_uint), ("operator", ctypes.c_int)),
        *(("value", ctypes.c_uint64), ("mask", ctypes.c_uint64)),
    )


@functools.cache
def compiled(allowed: tuple[str, ...]) -> bytes:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise ExecutorError(preflight.missing("libseccomp", "libseccomp2")) from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_DENY))

    def allow(name: str, conditions: Iterable[_Comparison | None]) -> None:
        # Negative for a call that this processor, or this libseccomp, does not have.
        if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:
            for one in conditions:
                rule = (0, None) if one is None else (1, ctypes.byref(one))
                _check(library.seccomp_rule_add_array(context, _ALLOW, number, *rule))

    try:
        for name in allowed:
            allow(name, [None])
        for name, values in _NARROWED.items():
            allow(name, [_Comparison(0, _EQUAL, value) for value in values])
        with tempfile.TemporaryFile() as program:
            _check(library.seccomp_export_bpf(context, program.fileno()))
            program.seek(0)
            return program.read()
    finally:
        library.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        raise ExecutorError(f"libseccomp failed: {os.strerror(-result)}. Reinstall it.")
