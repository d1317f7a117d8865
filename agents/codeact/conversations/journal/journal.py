"""Writes down each tool call of a run, before and after it is made.

A tool runs only once the store knows that it is about to. So after a crash, a call that the journal
lacks has not run, and one that it has without an outcome may have.
"""

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from codeact.conversations import values
from codeact.conversations.journal.account import account
from codeact.conversations.journal.entry import Asked, Entry
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import as_json
from codeact.conversations.store.shelves import ShelfReader, ShelfWriter
from codeact.conversations.values import Packed
from codeact.prompting import prompts
from codeact_harness.common import Cancelled
from codeact_harness.errors import CodeActError
from codeact_harness.sandbox import describe_call
from codeact_harness.tools import Call, Question, Toolbox, describe_failure, fingerprint
from codeact_proto import codec
from codeact_proto.preview import shorten

Make = Callable[[], Awaitable[Any]]

# In bytes, for the arguments and results of one step. A step with more is not run again.
_ROOM = 64 << 20
_MAX_OUTCOME = 300
_LONGEST_WAIT = timedelta(days=36_500).total_seconds()


class Waiting(NamedTuple):
    entry: Entry
    call: Call
    question: Question


class Unrepeated:
    """The entries of a paused turn whose calls have not yet been made again."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._by_fingerprint: dict[str, deque[Entry]] = defaultdict(deque)
        for entry in entries:
            self._by_fingerprint[entry.fingerprint].append(entry)

    def __bool__(self) -> bool:
        return any(self._by_fingerprint.values())

    def take(self, fingerprint: str) -> Entry | None:
        entries = self._by_fingerprint.get(fingerprint)
        return entries.popleft() if entries else None


class Journal:
    """Threads and tasks may share it. If it cannot be written, it calls `on_failure`."""

    def __init__(
        self, claim: Claim, toolbox: Toolbox, on_failure: Callable[[CodeActError], None]
    ) -> None:
        self.entries: list[Entry] = []
        """Those of the turn under way."""
        self.keeps_values = bool(toolbox.tools.approved_later)
        self.keeps_results_as_text = False
        self.get = ShelfReader(claim.rows, "journal")
        self.put = ShelfWriter(claim, "journal")
        self._claim = claim
        self._toolbox = toolbox
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._count = 0
        self._room = _ROOM
        self._open: dict[int, Entry] = {}
        """By the `id` of their call."""
        self._is_closed = False

    def begin_turn(self) -> None:
        self.entries = []
        self._room = _ROOM

    def go_on_with(self, entries: Sequence[Entry]) -> None:
        """They are those of a turn that was paused."""
        self.entries = list(entries)
        self.keeps_values = True
        self._count = max((entry.number for entry in entries), default=0)

    def close(self) -> None:
        """A tool that was given up on may yet return, and must write nothing then."""
        self._is_closed = True

    def account(self) -> list[str]:
        return account([entry for entry in self.entries if self._is_users(entry)])

    def continue_entry(self, entry: Entry, call: Call) -> None:
        """`call` has been approved, and is about to be made. It gets no new entry."""
        self._open[id(call)] = entry

    async def record(self, call: Call, make: Make) -> Any:
        entry = self.entry_of(call) if call.approved else self._add(call)
        self._open[id(call)] = entry
        try:
            result = await make()
        except Exception as error:
            if not call.is_postponed:
                await self._off_loop(functools.partial(self._note_failure, entry, call, error))
            raise
        finally:
            del self._open[id(call)]
        await self._off_loop(lambda: self._note_result(entry, call, result))
        return result

    async def repeat(self, entry: Entry, call: Call) -> Any:
        """Let the call end as its entry did, without making it. Notes on it are then true too."""
        call.is_replayed = True
        call.began = entry.began
        call.returned = entry.returned
        if entry.was_refused:
            call.question = Question(call.name, {}, 0, "refused")
        result = entry.result
        if result:
            call.result = await in_store_thread(lambda: values.unpack(result, self.get))
            return call.result
        if entry.failure:
            raise entry.failure.rebuild()
        raise RuntimeError(
            f"{call.name}(): it began, but its worker was stopped. Its outcome is unknown, and it "
            "may have taken effect"
        )

    async def note_start(self, call: Call) -> None:
        def note() -> None:
            self._describe(entry, call)
            entry.id = self._toolbox.ids.id_of(call)
            entry.began = True
            self._write([entry])

        entry = self.entry_of(call)
        await self._off_loop(note)

    def entry_of(self, call: Call) -> Entry:
        """For a call that is being made."""
        return self._open[id(call)]

    def note_question(self, entry: Entry, call: Call, question: Question) -> None:
        """The turn is being paused for this call. It waits for the database."""
        self._describe(entry, call)
        entry.arguments = values.pack((call.args, dict(call.kwargs)), self.put)
        arguments = question.arguments
        entry.asked = Asked(
            id=question.id,
            timeout=question.timeout,
            expires=datetime.now(UTC) + timedelta(seconds=min(question.timeout, _LONGEST_WAIT)),
            arguments={name: self._pack_whole(value) for name, value in arguments.items()},
            fingerprints={name: fingerprint(value) for name, value in arguments.items()},
        )

    async def write(self, entries: Sequence[Entry]) -> None:
        await self._off_loop(lambda: self._write(entries))

    def _add(self, call: Call) -> Entry:
        with self._lock:
            self._count += 1
            entry = Entry(number=self._count, name=call.name)
            self.entries.append(entry)
        return entry

    def _is_users(self, entry: Entry) -> bool:
        """Whether it is not a call of our own functions, such as the search for tools."""
        tools = self._toolbox.tools
        return entry.name in tools or entry.name not in tools.callable

    async def _off_loop(self, work: Callable[[], None]) -> None:
        try:
            await in_store_thread(work)
        except CodeActError as error:
            self._on_failure(error)
            raise Cancelled from None  # Not the error itself, which is none of the model's concern.

    # These wait for the database.

    def _describe(self, entry: Entry, call: Call) -> None:
        """Before the tool runs, since it may change its arguments."""
        if entry.fingerprint:
            return
        entry.text = describe_call(call.name, call.args, call.kwargs)
        entry.fingerprint = call.fingerprint
        entry.arguments = self._pack((call.args, dict(call.kwargs)))

    def _note_result(self, entry: Entry, call: Call, result: Any) -> None:
        entry.returned = True
        entry.outcome = prompts.result_preview(result)
        if self.keeps_values and self.keeps_results_as_text:
            entry.result = values.pack(prompts.tool_result(result), self.put)
        else:
            entry.result = self._pack(result)
        self._write([entry])

    def _note_failure(self, entry: Entry, call: Call, error: Exception) -> None:
        must_be_written = entry.began or entry.asked is not None
        self._describe(entry, call)
        entry.began = call.began
        entry.returned = call.returned
        entry.was_refused = call.question is not None and call.question.status != "approved"
        failure = describe_failure(error)
        entry.outcome = shorten(str(failure), _MAX_OUTCOME)
        entry.failure = failure if self.keeps_values else None
        if must_be_written:
            self._write([entry])

    def _pack(self, value: Any) -> Packed | None:
        """None if it is not needed, or would not come back as it is."""
        if not self.keeps_values or self._is_closed:
            return None
        private_state = codec.Kept()
        packed = values.pack(value, self.put, max(self._room, 0), private_state)
        with self._lock:
            self._room -= packed.size
        return packed if packed.size and not private_state else None

    def _pack_whole(self, value: Any) -> Packed:
        """A person must see all of an argument, even of one that cannot be stored."""
        packed = values.pack(value, self.put)
        return packed if packed.size else Packed(text=repr(value))

    def _write(self, entries: Sequence[Entry]) -> None:
        rows = {entry.number: as_json(entry) for entry in entries if self._is_users(entry)}
        if not rows or self._is_closed:
            return
        with self._claim.writing() as writer:
            if not self._is_closed:  # Asked again, now that no other write can come between.
                writer.put_entries(rows)
