"""A second system call filter, on top of the engine's, for the supervisor and all below it.

A custom profile would replace the engine's, and engines differ in how they take one. A stacked
filter can only take more away.
"""

import ctypes
import errno
import os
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
_SOCKET, _SOCKETPAIR, _CLONE, _CLONE3 = (41, 198), (53, 199), (56, 220), (435, 435)
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_SOCKET_FAMILIES = (1, 2, 10)  # UNIX, INET, INET6
_NEW_NAMESPACES = 0x7E020000
_X32 = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_PR_SET_SECCOMP, _MODE_FILTER, _PR_SET_NO_NEW_PRIVS = 22, 2, 38

# An operation, how many to skip if true, how many if false, and its operand.
Instruction = tuple[int, int, int, int]


def install() -> None:
    code = b"".join(struct.pack("HBBI", *instruction) for instruction in _program())
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(
        _PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0
    ):
        raise OSError(ctypes.get_errno(), "the seccomp filter cannot be installed")


def _program() -> list[Instruction]:
    if os.uname().machine not in _MACHINES:
        raise OSError(f"there is no seccomp filter for {os.uname().machine}")
    column, architecture = _MACHINES[os.uname().machine]

    def on(call: tuple[int, int | None], *body: Instruction) -> list[Instruction]:
        number = call[column]
        return [] if number is None else [(_IF_EQUAL, 0, len(body), number), *body]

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
        *(step for call in _DENIED.values() for step in on(call, _fail(errno.EPERM))),
        *on(_SOCKET, *families),
        *on(_SOCKETPAIR, *families),
        *on(
            _CLONE, first_argument, (_IF_ANY_BIT, 0, 1, _NEW_NAMESPACES), _fail(errno.EPERM), _ALLOW
        ),
        *on(_CLONE3, _fail(errno.ENOSYS)),  # its flags cannot be read here; libc then uses clone
        _ALLOW,
    ]


def _fail(number: int) -> Instruction:
    return _RETURN, 0, 0, 0x00050000 | number
