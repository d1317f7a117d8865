"""One try at saving a guest's state."""

import posixpath
from collections.abc import Iterator, Sequence

from codeact_harness.common import CancelScope, off_loop
from codeact_harness.errors import ExecutorError, ProtocolError, TransferError
from codeact_harness.sandbox.snapshots.data import About, SnapshotData, texts
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_harness.sandbox.snapshots.task import SnapshotTask
from codeact_harness.session.session import Session
from codeact_proto import WORKDIR
from codeact_proto.v1.executor_pb2 import Chunk, GiveWay, GuestMessage, HostMessage


class Saving(SnapshotTask):
    """Writes each chunk to `spool` as it comes, and no more than the policy allows."""

    def __init__(
        self,
        session: Session,
        scope: CancelScope,
        has_copies: bool,
        avoided: Sequence[str],
        spool: Spool,
    ) -> None:
        super().__init__(session, scope, has_copies, avoided)
        self._spool = spool
        self._size = 0
        self._host_failure: OSError | ExecutorError | None = None
        self._is_in_the_way = False
        self._is_requested = False

        grants = session.guest.grants
        single_files = [grant.guest for grant in grants if grant.writable and not grant.is_folder]
        scratch = {WORKDIR, session.policy.home, *map(posixpath.dirname, single_files)}
        self._request.folders.extend(scratch - {"/"})
        self._request.memory = session.policy.memory
        self._request.max_size = self._limit.size
        self._request.max_size_field = self._limit.name

    @property
    def gave_way(self) -> bool:
        return self.facts.done is not None and self.facts.done.gave_way

    def give_way(self) -> None:
        """Ask the guest to end early. Unlike a stop, this cannot harm it."""
        self._is_in_the_way = True
        if self._is_requested:
            self.session.outbox.send([self._give_way_message()])

    async def snapshot(self, last_step: int) -> SnapshotData:
        """Once it has succeeded."""
        assert self.facts.done
        try:
            if self._host_failure:
                raise self._host_failure
            await off_loop(self._spool.finish)
        except OSError as error:
            raise TransferError(
                f"The snapshot cannot be kept: {error.strerror}. Make room in codeact's cache, or "
                "set CODEACT_CACHE."
            ) from None
        about = About(
            step=last_step,
            python=self.session.environment.python,
            packages=list(self.session.environment.packages),
            skipped=texts(self.facts.done.skipped),
            variables=texts(self.facts.done.variables),
        )
        return SnapshotData(about, self._spool)

    def _messages(self) -> Iterator[HostMessage]:
        self._is_requested = True
        yield from super()._messages()
        if self._is_in_the_way:
            yield self._give_way_message()

    def _give_way_message(self) -> HostMessage:
        return HostMessage(give_way=GiveWay(number=self._request.number))

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "chunk":
            return await super().handle(kind, message)
        await self._take_chunk(message.chunk)
        return False

    async def _take_chunk(self, chunk: Chunk) -> None:
        data = chunk.data
        if not data or chunk.offset != self._size or self._size + len(data) > self._limit.size:
            raise ProtocolError("a snapshot that is out of order or too large")
        self._size += len(data)
        self._allow_time_for(len(data))
        try:
            if self._host_failure is None:
                await off_loop(lambda: self._spool.write(data))
        except (OSError, ExecutorError) as error:  # That is no reason to end the guest.
            self._host_failure = error
