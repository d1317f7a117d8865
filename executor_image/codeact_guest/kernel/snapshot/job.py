"""What saving and restoring share."""

import contextlib
from collections.abc import Iterator, Mapping
from time import monotonic
from typing import Any, Protocol

from codeact_guest.kernel.calls import Calls
from codeact_proto.v1.plain import GuestMessage, Progress, SnapshotTask

# A small snapshot is finished even if somebody waits: until it has this many bytes or seconds.
_SMALL = 1 << 20
_QUICK = 1


class LeftOut(Exception):
    """Its message is the whole reason."""


class GiveWay(BaseException):
    """The host would rather have the sandbox than this snapshot."""


class Host(Protocol):
    def send(self, message: GuestMessage) -> None: ...

    def next_chunk(self) -> bytes:
        """Of the snapshot that is being restored. The last is empty."""

    def wants_way(self) -> bool: ...


class Job:
    def __init__(
        self,
        task: SnapshotTask,
        namespace: dict[str, Any],
        calls: Calls,
        tools: Mapping[str, object],
        host: Host,
    ) -> None:
        self.task = task
        self.namespace = namespace
        self.calls = calls
        self.tools = tools
        self.host = host
        self.skipped: dict[str, str] = {}
        self._started = monotonic()
        self._unchecked_bytes = 0

    def announce(self, label: str) -> None:
        """If what follows ends the interpreter, the host tries again without it."""
        label = ascii(label)[:300]
        if label in self.task.avoided:
            raise LeftOut("it crashed the interpreter, or took too much memory or time")
        if monotonic() > self._started + _QUICK:
            self._give_way_if_asked()
        self.host.send(GuestMessage(progress=Progress(label)))

    def count(self, size: int) -> None:
        """So many more bytes have been pickled or read."""
        self._unchecked_bytes += size
        if self._unchecked_bytes > _SMALL:
            self._unchecked_bytes = 0
            self._give_way_if_asked()

    @contextlib.contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """One failure must not cost the rest."""
        try:
            yield
        except Exception as error:
            self.skipped.setdefault(name, reason(error))

    def is_granted(self, path: str) -> bool:
        """A fork's copy may lie in a read path, so the innermost decides."""
        grants = (*self.task.granted, *self.task.copies)
        around = (grant for grant in grants if f"{path}/".startswith(f"{grant}/"))
        return max(around, key=len, default=None) in self.task.granted

    def too_large(self) -> LeftOut:
        return LeftOut(f"with it, the snapshot would be larger than {self.task.max_size_field}")

    def _give_way_if_asked(self) -> None:
        if not self.task.restores and self.host.wants_way():
            raise GiveWay


def reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there was not enough memory"
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "it is nested too deeply"
    return str(error) if isinstance(error, LeftOut) else f"{type(error).__name__}: {error}"
