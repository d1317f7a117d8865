"""Checks for spare file descriptors, since gRPC aborts the whole process when it gets none."""

import errno
import os
import resource

from codeact_harness.errors import ExecutorError


def check_descriptors(needed: int = 16) -> None:
    held: list[int] = []
    try:
        while len(held) < needed:
            held.append(os.dup(held[0]) if held else os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        raise ExecutorError(
            f"Too many open files to start a guest: this process may have {limit} (RLIMIT_NOFILE). "
            "Raise that with `ulimit -n`, or keep fewer sandboxes and files open."
        ) from None
    finally:
        for descriptor in held:
            os.close(descriptor)
