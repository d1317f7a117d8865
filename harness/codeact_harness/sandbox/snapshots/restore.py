"""A snapshot on its way into a guest that has run nothing."""

import dataclasses
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from codeact_harness.common import CancelScope, compute
from codeact_harness.errors import TransferError
from codeact_harness.sandbox.snapshots.data import About, SnapshotData, texts
from codeact_harness.sandbox.snapshots.task import TRIES, SnapshotTask
from codeact_harness.session.environment import Environment
from codeact_harness.session.outbox import FromFiles
from codeact_harness.session.session import Session
from codeact_proto.codec import classes
from codeact_proto.v1.executor_pb2 import Chunk, HostMessage

_LISTED = 20


@dataclasses.dataclass
class Restoration:
    snapshot: SnapshotData
    step: int
    """The state counts as that at the end of this step."""
    hints: Callable[[], Sequence[Any]] = tuple
    """Where the classes of its stand-ins may be found. The snapshot itself can name none."""
    reseeds: bool = False
    """It is for a new fork, whose random numbers must differ unless they were seeded."""
    is_continuation: bool = True
    """It is the state that the model last saw. False after a loss, and for another state."""
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    avoided: list[str] = dataclasses.field(default_factory=list)
    """The parts on which earlier tries crashed or hung."""

    def begin(self) -> None:
        """Before the first of a series of tries."""
        self.avoided = []

    async def try_in(self, session: Session, scope: CancelScope, *, has_copies: bool) -> bool:
        """Return whether it worked. If not, another guest may be tried."""
        task = await compute(lambda: _Restoring(session, scope, has_copies, self))
        await task.run(session)
        scope.check()
        if task.host_failure:
            raise TransferError(f"Cannot restore: {task.host_failure.strerror}. Load a saved one.")
        if task.has_succeeded and task.facts.done:
            about = self.snapshot.about
            self.skipped = {**texts(task.facts.done.skipped), **about.skipped}
            self.notes = [*_left_out(self.skipped), *_differences(about, session.environment)]
            return True
        is_last_try = len(self.avoided) + 1 >= TRIES
        if task.label is None or task.label in self.avoided or is_last_try:
            raise TransferError(
                f"The snapshot cannot be restored: {task.why_it_failed()}. Give it the "
                "executor and the memory that it was taken with, or start clean with reset()."
            )
        self.avoided.append(task.label)
        return False


class _Restoring(SnapshotTask):
    """One try."""

    def __init__(
        self, session: Session, scope: CancelScope, has_copies: bool, restoration: Restoration
    ) -> None:
        super().__init__(session, scope, has_copies, restoration.avoided)
        self.host_failure: OSError | None = None
        self._spool = restoration.snapshot.spool
        self._request.restores = True
        self._request.step = restoration.step
        self._request.reseeds = restoration.reseeds
        self._request.classes.extend(_class_keys(restoration.hints()))

    def _messages(self) -> Iterator[HostMessage]:
        return FromFiles(self._request_and_chunks())

    def _request_and_chunks(self) -> Iterator[HostMessage]:
        yield from super()._messages()
        try:
            for data in self._spool:
                if self.over.done():
                    break
                self._allow_time_for(len(data))
                yield HostMessage(snapshot_chunk=Chunk(data=data))
        except OSError as error:  # The guest must still be told of the end.
            self.host_failure = error
        yield HostMessage(snapshot_chunk=Chunk())


def _left_out(skipped: Mapping[str, str]) -> list[str]:
    if not skipped:
        return []
    listed = [f"{name} ({why})" for name, why in list(skipped.items())[:_LISTED]]
    if len(skipped) > _LISTED:
        listed.append(f"and {len(skipped) - _LISTED} more")
    return [f"These were not restored, and must be made again: {'; '.join(listed)}."]


def _differences(about: About, now: Environment) -> list[str]:
    installed = {package.partition("==")[0] for package in now.packages}
    changed = set(about.packages) - set(now.packages)
    versions = sorted(package for package in changed if package.partition("==")[0] in installed)
    versions = versions[:_LISTED]
    if about.python != now.python:
        versions.insert(0, f"Python {about.python}")
    if not versions:
        return []
    return [f"The restored values were made with other versions: {', '.join(versions)}."]


def _class_keys(hints: Iterable[Any]) -> list[str]:
    """Of each class that the hints name, at any depth."""
    waiting = list(hints)
    seen = {}  # It holds each hint, so that no other can take its id.
    keys = []
    while waiting:
        hint = waiting.pop()
        if hint is None or id(hint) in seen:
            continue
        seen[id(hint)] = hint
        waiting += [*typing.get_args(hint), typing.get_origin(hint)]
        if isinstance(hint, type):
            waiting += _field_hints(hint)
            if classes.can_be_sent(hint):
                keys.append(classes.key_of(hint))
    return keys


def _field_hints(kind: Any) -> list[Any]:
    if classes.is_pydantics(kind, "BaseModel"):
        return [field.annotation for field in kind.model_fields.values()]
    try:
        return list(typing.get_type_hints(kind).values())
    except Exception:  # A name that its module lacks.
        return list(getattr(kind, "__annotations__", {}).values())
