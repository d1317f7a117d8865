"""Saving and restoring as steps. They run the values' own code, so they have a step's limits."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from codeact_harness.common import CancelScope
from codeact_harness.errors import ProtocolError
from codeact_harness.sandbox.snapshots.snapshot import MAX_STEP
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_harness.sandbox.steps.step import Step
from codeact_harness.session.session import Session
from codeact_proto import WORKDIR
from codeact_proto.v1.executor_pb2 import Chunk, GuestMessage, HostMessage, Run, SnapshotTask

# Each try after the first does without the part on which the last one crashed or hung.
TRIES = 4

# For the imports, whatever the policy's timeout. Each byte that is moved adds to it.
_LEAST_TIMEOUT = 30
_SLOWEST_LINK = 2**20  # bytes a second
# Above any step's own, so that saving takes no number from those.
_save_numbers = itertools.count(2 * MAX_STEP)


class _Task(Step):
    """`label` names the part that the guest began last."""

    sets_variables = False

    def __init__(
        self, session: Session, scope: CancelScope, has_copies: bool, avoided: Sequence[str]
    ) -> None:
        super().__init__("", policy := session.policy, scope)
        self.timeout = max(policy.timeout, _LEAST_TIMEOUT / min(1, policy.cpus))
        self.label: str | None = None
        self._grants = session.guest.grants
        copies = [grant.guest for grant in self._grants if grant.writable and has_copies]
        granted = [grant.guest for grant in self._grants if grant.guest not in copies]
        self._task = SnapshotTask(granted=granted, copies=copies, avoided=avoided)

    @property
    def has_succeeded(self) -> bool:
        finished = self.facts.finished
        return bool(finished and not finished.HasField("error"))

    def _messages(self, run: Run) -> Iterator[HostMessage]:
        run.timeout_ms += self._policy.max_transfer * 1000 // _SLOWEST_LINK
        run.snapshot.CopyFrom(self._task)
        yield HostMessage(run=run)

    def _moved(self, size: int) -> None:
        self._running.deadline += size / _SLOWEST_LINK

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind in ("tool_call", "answer"):
            raise ProtocolError("a call while it saved or restored a snapshot")
        if kind != "progress":
            return super().handle(kind, message)
        self.label = message.progress.label[:300]
        return False


class Saving(_Task):
    """Writes each chunk to `sink` as it comes, and no more than `max_transfer`."""

    def __init__(
        self,
        session: Session,
        scope: CancelScope,
        has_copies: bool,
        avoided: Sequence[str],
        sink: BinaryIO,
    ) -> None:
        super().__init__(session, scope, has_copies, avoided)
        self.facts.number = next(_save_numbers)
        self.failure: OSError | ValueError | None = None
        self._sink, self._size = sink, 0
        self._task.memory = self._policy.memory
        single = (grant.guest for grant in self._grants if grant.writable and not grant.is_folder)
        self._task.folders.extend({WORKDIR, *map(posixpath.dirname, single)} - {"/"})

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "chunk":
            return super().handle(kind, message)
        offset, data = message.chunk.offset, message.chunk.data
        if not data or offset != self._size or offset + len(data) > self._policy.max_transfer:
            raise ProtocolError("a snapshot that is out of order or too large")
        self._size += len(data)
        self._moved(len(data))
        try:
            self._sink.write(data)
        except (OSError, ValueError) as error:  # the host's trouble is no reason to end the guest
            self.failure = self.failure or error
        return False


class Restoring(_Task):
    def __init__(
        self,
        session: Session,
        scope: CancelScope,
        has_copies: bool,
        avoided: Sequence[str],
        data: Spool,
        classes: Sequence[str],
    ) -> None:
        super().__init__(session, scope, has_copies, avoided)
        self.failure: OSError | None = None
        self._data = data
        self._task.restores = True
        self._task.classes.extend(classes)

    def _messages(self, run: Run) -> Iterator[HostMessage]:
        yield from super()._messages(run)
        try:
            for piece in itertools.takewhile(lambda _: not self.over.done(), self._data):
                self._moved(len(piece))
                yield HostMessage(snapshot_chunk=Chunk(data=piece))
        except OSError as error:  # the channel's thread must not die of it
            self.failure = error
        yield HostMessage(snapshot_chunk=Chunk())
