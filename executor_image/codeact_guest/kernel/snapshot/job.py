"""What saving and restoring share."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codeact_guest.kernel.calls import Calls
from codeact_proto.v1.plain import GuestMessage, Progress, SnapshotTask


class LeftOut(Exception):
    """Its message is the whole reason."""


class Job:
    def __init__(
        self,
        task: SnapshotTask,
        namespace: dict[str, Any],
        calls: Calls,
        tools: Mapping[str, object],
        send: Callable[[GuestMessage], None],
    ) -> None:
        self.task, self.namespace, self.calls, self.tools = task, namespace, calls, tools
        self.skipped: dict[str, str] = {}
        self._send = send

    def announce(self, label: str) -> None:
        """If what follows ends the interpreter, the host tries again without it."""
        if (label := ascii(label)[:300]) in self.task.avoided:
            raise LeftOut("it crashed the interpreter, or took too much memory or time")
        self._send(GuestMessage(progress=Progress(label)))

    @contextlib.contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """One failure must not cost the rest."""
        try:
            yield
        except Exception as error:
            self.skipped.setdefault(name, reason(error))

    def is_granted(self, path: str) -> bool:
        """A fork's copy may lie in a read path, so the innermost decides."""
        grants = *self.task.granted, *self.task.copies
        around = (grant for grant in grants if f"{path}/".startswith(f"{grant}/"))
        return max(around, key=len, default=None) in self.task.granted


def reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there was not enough memory"
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "it is nested too deeply"
    return str(error) if isinstance(error, LeftOut) else f"{type(error).__name__}: {error}"
