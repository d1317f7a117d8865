"""A conversation that lives in a store."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from codeact.conversations import past_calls, values
from codeact.conversations.config import Config, ForFile, Ready
from codeact.conversations.in_store import recovery
from codeact.conversations.in_store.mirror import Mirror
from codeact.conversations.in_store.stored_call import StoredCall
from codeact.conversations.journal import approvals
from codeact.conversations.journal.approvals import ApprovalPending, Decisions, PendingApproval
from codeact.conversations.journal.entry import Entry
from codeact.conversations.memory import Memory, State
from codeact.conversations.past_calls import CallRecord, PastCall
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import as_json, damaged, from_json
from codeact.conversations.store.shelves import ShelfReader, ShelfWriter
from codeact.conversations.store.store import Store, rows_of, wait_of
from codeact.conversations.stored_conversation import StoredConversation
from codeact.records.format import Unavailable
from codeact.runtime.run_factory import Call, Guard
from codeact_harness.common import CancelScope, compute
from codeact_harness.errors import ConflictError

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Reader, Writer


class _Last(NamedTuple):
    """The conversation's last call, and the journal."""

    record: CallRecord | None
    entries: list[Entry]


class InStore:
    """Hold the conversation's lock for each async method. A `stack` releases the claim."""

    def __init__(self, store: Store, id: str, config: Config, memory: Memory) -> None:
        self._rows = rows_of(store, id)
        self._wait = wait_of(store)
        self._config = config
        self._fields = config.runs.fields
        self._memory = memory
        self.mirror = Mirror(self._rows, config.kind, memory)
        self._get = ShelfReader(self._rows, "history")
        with self._rows.reading() as reader:
            self.mirror.read_head(reader)  # So that a mistake shows here.

    # What any worker may read at any time.

    def past_calls(self) -> list[PastCall]:
        with self._rows.reading() as reader:
            records = self._records(reader)
            is_claimed = self._rows.is_claimed(reader)
        last = records[-1] if records else None
        if last and last.status == "running" and (last.error or not is_claimed):
            records[-1] = last.failed(last.error or recovery.CUT_OFF)
        return [PastCall(record, self._get, self._fields) for record in records]

    def pending(self) -> list[PendingApproval]:
        with self._rows.reading() as reader:
            return approvals.still_open(self._entries(reader), ShelfReader(reader, "journal"))

    # Calls.

    async def begin(
        self, call: Call, guard: Guard, stack: contextlib.AsyncExitStack, scope: CancelScope
    ) -> Ready:
        claim = await self._claim(stack, scope)
        number = await self._settle(claim) + 1
        carried = await in_store_thread(lambda: self._carried(but_for=call.inputs))
        whole_call = dataclasses.replace(call, inputs={**carried, **call.inputs})
        given_earlier = self._memory.history.given
        runs = self._config.runs
        run, start = await compute(
            lambda: runs.make(whole_call, given_earlier, guard, has_store=True)
        )
        stored_call = StoredCall(self.mirror, claim, run, self._fields)
        prepare = self._config.preparing(run, stack)
        return Ready(run, start, lambda: stored_call.begin(number, list(call.inputs), prepare))

    async def resolve(
        self,
        decisions: Decisions,
        call: Call,
        guard: Guard,
        stack: contextlib.AsyncExitStack,
        scope: CancelScope,
    ) -> Ready:
        claim = await self._claim(stack, scope)
        record, entries = await in_store_thread(self._last)
        pause = self.mirror.pause
        if not (record and record.status == "waiting"):
            raise approvals.not_waiting(next(iter(decisions), None), self._rows.id)
        if pause is None:
            raise damaged(self._rows.id)
        approvals.check_no_conflict(entries, decisions, self._rows.id)

        all_inputs = [field.name for field in self._fields.inputs]
        runs = self._config.runs
        run, start = await compute(lambda: runs.make(call, all_inputs, guard, has_store=True))
        turns = await in_store_thread(lambda: past_calls.unpack_turns(record.turns, self._get))
        run.log.go_on_from(pause.step, turns, record.usage)
        stored_call = StoredCall(self.mirror, claim, run, self._fields)
        prepare = self._config.preparing(run, stack)
        return Ready(
            run,
            dataclasses.replace(start, resumes=True),
            lambda: stored_call.resolve(record, entries, decisions, prepare),
        )

    # Saving, and files.

    async def save(self, stack: contextlib.AsyncExitStack, scope: CancelScope) -> dict[str, str]:
        claim = await self._claim(stack, scope, stores_changes=False)
        state = await self.mirror.commit_callers_changes(claim, scope)
        return state.missing

    async def for_file(self, stack: contextlib.AsyncExitStack, scope: CancelScope) -> ForFile:
        def read() -> ForFile:
            missing = dict.fromkeys(
                self.mirror.carried, "it is an input of a call that was cut off"
            )
            with self._rows.reading() as reader:
                blocks = map(self._get, reader.digests("history"))
                return ForFile(self._records(reader), blocks, missing)

        claim = await self._claim(stack, scope)
        record, _ = await in_store_thread(self._last)
        if record and record.status == "waiting":
            raise ConflictError(
                "A call waits for approval, and a file cannot hold that. Resolve it first."
            )
        await self._settle(claim)
        return await in_store_thread(read)

    async def move_in(self, file: StoredConversation) -> None:
        async with contextlib.AsyncExitStack() as stack:
            claim = await self._claim(stack, CancelScope())
            if self.mirror.is_stored:
                raise ConflictError(
                    f"The store has a conversation {self._rows.id!r} already. Leave out `resume` "
                    "to open that, or give the file another id."
                )
            put = ShelfWriter(claim, "history")
            await in_store_thread(lambda: list(map(put, file.blocks)))

            def write_calls(writer: Writer) -> None:
                for record in file.past_calls:
                    writer.put_call(record.number, as_json(record))

            self._memory.history = file.history
            await self.mirror.commit(claim, State(file.snapshot, file.notes), write_calls)
            self.mirror.spoil()  # The sandbox has yet to be given that state.

    async def _claim(
        self, stack: contextlib.AsyncExitStack, scope: CancelScope, *, stores_changes: bool = True
    ) -> Claim:
        claim = Claim(self._rows)
        stack.push_async_callback(claim.release)
        await claim.acquire(self._wait, scope)
        await self.mirror.refresh()
        if stores_changes and self.mirror.has_callers_changes:  # Or a crash would lose them.
            await self.mirror.commit_callers_changes(claim, scope)
        return claim

    async def _settle(self, claim: Claim) -> int:
        """End a call that will not go on, and return the number of the last call."""
        record, entries = await in_store_thread(self._last)
        if record is None:
            return 0
        if record.status == "waiting":
            pending = await in_store_thread(self.pending)
            if pending:
                raise ApprovalPending(pending)
        if record.status in ("waiting", "running"):
            await recovery.end_unfinished(self.mirror, claim, record, entries)
        return record.number

    # These wait for the database.

    def _last(self) -> _Last:
        with self._rows.reading() as reader:
            text = reader.last_call()
            record = from_json(CallRecord, text, self._rows.id) if text else None
            return _Last(record, self._entries(reader))

    def _records(self, reader: Reader) -> list[CallRecord]:
        return [from_json(CallRecord, text, self._rows.id) for text in reader.calls()]

    def _entries(self, reader: Reader) -> list[Entry]:
        return [from_json(Entry, text, self._rows.id) for text in reader.journal()]

    def _carried(self, but_for: Mapping[str, Any]) -> dict[str, Any]:
        """One that can no longer be read, or that no longer fits the signature, is left out."""
        carried = {}
        for field in self._fields.inputs:
            packed = self.mirror.carried.get(field.name)
            if packed is None or field.name in but_for:
                continue
            value = values.unpack_field(field.name, packed, self._get, [field])
            with contextlib.suppress(ValueError):
                if not isinstance(value, Unavailable):
                    field.validate(value, field.name, decoded=False)
                    carried[field.name] = value
        return carried
