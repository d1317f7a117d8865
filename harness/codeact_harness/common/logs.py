"""The `codeact` logger. At DEBUG it tells each guest's story."""

import contextlib
import logging
from collections.abc import Iterator

from codeact_harness.common.text import printable

logger = logging.getLogger("codeact")


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("codeact: %(relativeCreated)5d ms  %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)


@contextlib.contextmanager
def logged(what: str, *errors: type[BaseException]) -> Iterator[None]:
    """Suppress errors that change nothing for the caller, but may explain a later puzzle."""
    try:
        yield
    except errors as error:
        logger.debug("could not %s: %s", what, printable(str(error)[:500]))
