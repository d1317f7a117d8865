"""Keeps what this process holds of a conversation in step with its store."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from codeact.conversations.history import History
from codeact.conversations.in_store import head as heads
from codeact.conversations.in_store.head import Head
from codeact.conversations.journal.pause import Pause
from codeact.conversations.memory import Memory, State
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import as_json, damaged, from_json
from codeact.conversations.store.shelves import ShelfReader, ShelfWriter
from codeact.conversations.store.snapshots import StoredSnapshot, get_snapshot, put_snapshot
from codeact.conversations.stored_conversation import AgentKind
from codeact.conversations.values import Packed
from codeact_harness.common import CancelScope
from codeact_harness.errors import ConfigError, ConflictError
from codeact_harness.sandbox import SnapshotData
from codeact_harness.tools import CallIds

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Reader, Rows, Writer


class _Loaded(NamedTuple):
    revision: str | None
    head: Head | None
    history: History
    has_other_state: bool
    snapshot: SnapshotData | None


class _CallersChanges(NamedTuple):
    """Counters that rise when `chat.sandbox` is used."""

    version: int = 0
    start_overs: int = 0


class Mirror:
    """Hold the conversation's lock for each of its methods."""

    def __init__(self, rows: Rows, kind: AgentKind, memory: Memory) -> None:
        self.rows = rows
        self.memory = memory
        self.pause: Pause | None = None
        self.carried: dict[str, Packed] = {}
        self._is_spoiled = False
        self._kind = kind
        self._revision: str | None = None
        self._head: Head | None = None
        self._stored_changes = self._callers_changes()

    @property
    def is_stored(self) -> bool:
        return self._revision is not None

    @property
    def has_callers_changes(self) -> bool:
        """Whether `chat.sandbox` has been used since the state was last stored or loaded."""
        return self._callers_changes() != self._stored_changes

    def spoil(self) -> None:
        """`memory` is about to change. Unless `commit` follows, all of it will be loaded again."""
        self._is_spoiled = True

    def read_head(self, reader: Reader) -> Head | None:
        text = reader.head()
        head = None if text is None else from_json(Head, text, self.rows.id)
        if head and head.agent != self._kind:
            raise ConfigError(
                f"The conversation {self.rows.id!r} is a {head.agent} agent's. Open it with one of "
                "those, or use another id."
            )
        return head

    async def refresh(self) -> None:
        """Load what has changed. The guest stays, if its state is still the stored one."""
        loaded = await in_store_thread(self._load)
        if loaded is None:
            return
        head = loaded.head
        shared = self.memory.shared
        has_lost_changes = loaded.has_other_state and self.has_callers_changes
        self._is_spoiled = True
        if shared and loaded.has_other_state:
            await shared.switch_to(loaded.snapshot)
            self._stored_changes = self._callers_changes()
        if shared:
            shared.replace_notes(head.notes if head else ())
        self.memory.history = loaded.history
        self.memory.ids = CallIds(head.retries if head else ())
        self.pause = head.pause if head else None
        self.carried = dict(head.carried) if head else {}
        self._revision = loaded.revision
        self._head = head
        self._is_spoiled = False
        if has_lost_changes:
            raise ConflictError(
                f"The stored state of the conversation {self.rows.id!r} has changed, so what was "
                "done in chat.sandbox since is lost. Do that again, and call chat.save() at once."
            )

    async def commit(
        self, claim: Claim, state: State | None, also: Callable[[Writer], None] | None = None
    ) -> None:
        """Store the messages and `state`, and do `also`, all or nothing.

        Without a `state`, the stored one stays.
        """
        changes = self._callers_changes()
        self._is_spoiled = True
        await in_store_thread(lambda: self._write(claim, state, also))
        self._is_spoiled = False
        if state:
            self._stored_changes = changes

    async def commit_callers_changes(self, claim: Claim, scope: CancelScope) -> State:
        stopped = self.pause.stopped_step if self.pause else None
        if stopped and self.has_callers_changes:
            stopped.rerun = None  # That would take them back.
        state = await self.memory.latest_state(scope)
        await self.commit(claim, state)
        return state

    def _callers_changes(self) -> _CallersChanges:
        shared = self.memory.shared
        if shared is None:
            return _CallersChanges()
        return _CallersChanges(shared.core.work.last_callers_change, shared.core.work.start_overs)

    # These wait for the database.

    def _load(self) -> _Loaded | None:
        local = self.memory.shared.core.work.snapshot if self.memory.shared else None
        is_deleted = local is not None and not local.spool.is_intact()
        must_reload = self._is_spoiled or (is_deleted and not self.has_callers_changes)
        with self.rows.reading() as reader:
            revision = reader.revision()
            if revision == self._revision and not must_reload:
                return None
            head = self.read_head(reader)
            get = ShelfReader(reader, "state")
            try:
                history = heads.get_messages(head.messages, get) if head else History()
            except (ValueError, TypeError):
                raise damaged(self.rows.id) from None
            stored = head.snapshot if head else None
            is_same = stored == self._stored_snapshot and history.id == self.memory.history.id
            has_other_state = must_reload or not is_same
            snapshot = None
            if stored and has_other_state:
                snapshot = get_snapshot(stored, get, local)
            return _Loaded(revision, head, history, has_other_state, snapshot)

    @property
    def _stored_snapshot(self) -> StoredSnapshot | None:
        return self._head.snapshot if self._head else None

    def _write(
        self, claim: Claim, state: State | None, also: Callable[[Writer], None] | None
    ) -> None:
        """The blocks go first, and count for nothing until the head names them."""
        put = ShelfWriter(claim, "state", self._head.digests() if self._head else set())
        snapshot = self._stored_snapshot
        notes = self._head.notes if self._head else []
        if state:
            snapshot = put_snapshot(state.snapshot, put) if state.snapshot else None
            notes = list(state.notes)
        head = Head(
            agent=self._kind,
            messages=heads.put_messages(self.memory.history, put),
            snapshot=snapshot,
            notes=notes,
            carried=self.carried,
            retries=self.memory.ids.retries,
            pause=self.pause,
        )
        text = as_json(head)
        with claim.writing() as writer:
            revision = writer.put_head(text)
            writer.keep_only("state", head.digests())
            if also:
                also(writer)
        self._revision = revision
        self._head = head
