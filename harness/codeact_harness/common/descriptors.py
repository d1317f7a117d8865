"""Names the limit on open files, which otherwise shows as some other failure."""

import contextlib
import errno
import os
import resource
from collections.abc import Iterator

from codeact_harness.errors import ExecutorError

# Enough to start a guest, and to destroy one afterwards.
_NEEDED = 16


def check_descriptors() -> None:
    held: list[int] = []
    try:
        with naming_the_limit():
            held.append(os.open(os.devnull, os.O_RDONLY))
            while len(held) < _NEEDED:
                held.append(os.dup(held[0]))
    finally:
        for descriptor in held:
            os.close(descriptor)


@contextlib.contextmanager
def naming_the_limit() -> Iterator[None]:
    """Replace any error that a lack of descriptors led to."""
    try:
        yield
    except Exception as error:
        if not comes_from_the_limit(error):
            raise
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        raise ExecutorError(
            f"Too many open files to start a guest: this process may have {limit} (RLIMIT_NOFILE). "
            "Raise that with `ulimit -n`, or keep fewer sandboxes and files open."
        ) from None


def comes_from_the_limit(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        error = error.__cause__ or error.__context__
    return False
