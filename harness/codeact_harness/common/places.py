"""A path below a folder, which is reached one name at a time and never through a link."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from codeact_harness.common import atomic


class Place(NamedTuple):
    root: str
    names: tuple[str, ...]

    @property
    def path(self) -> str:
        return "/".join((self.root, *self.names))

    @property
    def name(self) -> str:
        """Within the folder that `open_parent` gives."""
        return self.names[-1] if self.names else "."

    @property
    def parent(self) -> "Place":
        return Place(self.root, self.names[:-1])

    @property
    def is_staged(self) -> bool:
        """Whether it is, or lies in, one that `beside` gave."""
        return f"/{atomic.TEMPORARY_PREFIX}" in "/".join(("", *self.names))

    def open_parent(self) -> contextlib.AbstractContextManager[int]:
        return atomic.folder_below(self.root, self.names[:-1])

    def beside(self) -> "Place":
        return Place(self.root, (*self.names[:-1], atomic.temporary_name()))


@contextlib.contextmanager
def opened(folder: int, name: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def look_at(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
