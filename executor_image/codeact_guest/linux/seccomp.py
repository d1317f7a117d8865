"""A second system call filter, on top of the engine's, for the supervisor and all below it.

A custom profile would replace the engine's, and engines differ in how they take one. A stacked
filter can only take more away.
"""

import contextlib
import ctypes
import errno
import functools
import os
import re
import struct

# By name: the numbers on x86-64 and on Arm64.
_DENIED = {
    # Other processes' memory and descriptors
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "kcmp": (312, 272),
    "pidfd_getfd": (438, 438),
    # Namespaces, mounts and special files
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "name_to_handle_at": (303, 264),
    # Parts of the kernel with a history of exploits, which data work never needs
    "vmsplice": (278, 75),
    "io_uring_setup": (425, 425),
    "userfaultfd": (323, 282),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "modify_ldt": (154, None),
}
_SOCKET = (41, 198)
_SOCKETPAIR = (53, 199)
_CLONE = (56, 220)
_CLONE3 = (435, 435)
_SECCOMP = (317, 277)
_PRLIMIT = (302, 261)
_SYSTEM_V = {"shmget": (29, 194), "semget": (64, 190), "msgget": (68, 186)}
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_SOCKET_FAMILIES = _UNIX, _INET, _INET6 = 1, 2, 10
_NEW_NAMESPACES = 0x7E020000
_X32 = 0x40000000

_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_NUMBER = 0
_ARCHITECTURE = 4
_FIRST_ARGUMENT = 16
_SECOND_ARGUMENT = 24
_THIRD_ARGUMENT_LOW = 32
_THIRD_ARGUMENT_HIGH = 36
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_ASK = (_RETURN, 0, 0, 0x7FC00000)
_SET_FILTER = 1
_NEW_LISTENER = 8
_PR_SET_NO_NEW_PRIVS = 38
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_HANDS_OVER_DESCRIPTORS = (5, 9)

# An operation, how many to skip if true, how many if false, and its operand.
Instruction = tuple[int, int, int, int]
_INSTRUCTION = struct.Struct("HBBI")

_libc = ctypes.CDLL(None, use_errno=True)


def hide_from_steps() -> None:
    """Steps run as the same user. This keeps them out of our memory and our descriptors."""
    if _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError("the process cannot protect its descriptors: prctl failed")


def stop_hiding() -> None:
    """In a fork that is to run steps. An exec would do the same."""
    _libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def install() -> None:
    _load(own_filter())


@functools.cache
def own_filter() -> bytes:
    return _assemble(_program())


def restrain_trials() -> None:
    """A trial may not lower the supervisor's limits, nor make what would outlast it unseen."""
    _load(trial_filter())


@functools.cache
def trial_filter() -> bytes:
    """It goes on top of `_program`, which has dealt with the other ABIs."""
    refuse_unless_zero = (_IF_EQUAL, 1, 0, 0), _fail(errno.EPERM)
    instructions = [
        (_LOAD, 0, 0, _NUMBER),
        *(step for call in _SYSTEM_V.values() for step in _on(call, _fail(errno.ENOSYS))),
        *_on(
            _PRLIMIT,
            (_LOAD, 0, 0, _FIRST_ARGUMENT),
            *((_IF_EQUAL, 0, 1, 0), _ALLOW),  # Its own.
            (_LOAD, 0, 0, _THIRD_ARGUMENT_LOW),  # The new limit's address.
            *refuse_unless_zero,
            (_LOAD, 0, 0, _THIRD_ARGUMENT_HIGH),
            *refuse_unless_zero,
            _ALLOW,
        ),
        _ALLOW,
    ]
    return _assemble(instructions)


def close_network() -> int | None:
    """Take away every socket but the UNIX ones, where there is no network namespace to do that.

    Where the kernel allows it, a call for an IPv4 socket goes to the returned descriptor instead,
    whose holder may answer with a socket of its own making.
    """
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if release >= _HANDS_OVER_DESCRIPTORS:
        with contextlib.suppress(OSError):
            return _load(_assemble(_network_program(_ASK)), _NEW_LISTENER)
    _load(_assemble(_network_program(_fail(errno.EAFNOSUPPORT))))
    return None


def _assemble(instructions: list[Instruction]) -> bytes:
    return b"".join(_INSTRUCTION.pack(*instruction) for instruction in instructions)


def _load(code: bytes, flags: int = 0) -> int:
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(buffer))
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    result: int = _libc.syscall(_SECCOMP[_machine()[0]], _SET_FILTER, flags, program)
    if result < 0:
        raise OSError(ctypes.get_errno(), "the seccomp filter cannot be installed")
    return result


def _machine() -> tuple[int, int]:
    if os.uname().machine not in _MACHINES:
        raise OSError(f"there is no seccomp filter for {os.uname().machine}")
    return _MACHINES[os.uname().machine]


def _on(call: tuple[int, int | None], *body: Instruction) -> list[Instruction]:
    number = call[_machine()[0]]
    return [] if number is None else [(_IF_EQUAL, 0, len(body), number), *body]


def _network_program(for_ipv4: Instruction) -> list[Instruction]:
    """It goes on top of `_program`, which has dealt with the other ABIs."""
    return [
        (_LOAD, 0, 0, _NUMBER),
        *_on(
            _SOCKET,
            (_LOAD, 0, 0, _FIRST_ARGUMENT),
            *((_IF_EQUAL, 0, 1, _UNIX), _ALLOW),
            *((_IF_EQUAL, 0, 1, _INET), for_ipv4),
            _fail(errno.EAFNOSUPPORT),
        ),
        # Once our listener was gone, a step could set up its own and wave its calls through.
        *_on(
            _SECCOMP,
            (_LOAD, 0, 0, _SECOND_ARGUMENT),
            *((_IF_ANY_BIT, 0, 1, _NEW_LISTENER), _fail(errno.EPERM)),
            _ALLOW,
        ),
        _ALLOW,
    ]


def _program() -> list[Instruction]:
    architecture = _machine()[1]
    first_argument = (_LOAD, 0, 0, _FIRST_ARGUMENT)
    families = [
        first_argument,
        *(step for family in _SOCKET_FAMILIES for step in ((_IF_EQUAL, 0, 1, family), _ALLOW)),
        _fail(errno.EAFNOSUPPORT),
    ]
    return [
        # The 32-bit ABIs number their calls differently.
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        _fail(errno.EPERM),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        _fail(errno.EPERM),
        *(step for call in _DENIED.values() for step in _on(call, _fail(errno.EPERM))),
        *_on(_SOCKET, *families),
        *_on(_SOCKETPAIR, *families),
        *_on(
            _CLONE, first_argument, (_IF_ANY_BIT, 0, 1, _NEW_NAMESPACES), _fail(errno.EPERM), _ALLOW
        ),
        *_on(_CLONE3, _fail(errno.ENOSYS)),  # its flags cannot be read here; libc then uses clone
        _ALLOW,
    ]


def _fail(number: int) -> Instruction:
    return _RETURN, 0, 0, 0x00050000 | number
