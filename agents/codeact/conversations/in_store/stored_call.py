"""One call of a stored conversation, from its first row to its last. It has the claim throughout.

A call's row says "running" until its outcome is stored, with its messages and its state. So whoever
next has the claim and finds such a row knows that the call was cut off.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from codeact.conversations import past_calls
from codeact.conversations.in_store.mirror import Mirror
from codeact.conversations.journal import approvals
from codeact.conversations.journal.account import offer_ids_again
from codeact.conversations.journal.approvals import ApprovalPending, Decisions
from codeact.conversations.journal.approved_calls import ApprovedCalls
from codeact.conversations.journal.entry import Entry
from codeact.conversations.journal.journal import Journal
from codeact.conversations.journal.pause import Pause, StoredReply
from codeact.conversations.journal.pausers import Pauser, TurnPauser
from codeact.conversations.journal.step_pauser import StepPauser
from codeact.conversations.memory import State
from codeact.conversations.past_calls import CallRecord
from codeact.conversations.shared_sandbox import LATEST_STATE
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import as_json
from codeact.conversations.store.shelves import ShelfWriter
from codeact.prediction import Prediction
from codeact.prompting import prompts
from codeact.runtime.effects import Loop
from codeact.runtime.pausing import Paused, PausedTurn
from codeact.runtime.runner import Run, describe_error
from codeact.signatures.validation import Fields
from codeact_harness.common import Cancelled, CancelScope, compute, logger, printable
from codeact_harness.errors import CodeActError, TransferError

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Writer

Prepare = Callable[[], Awaitable[Loop]]


class StoredCall:
    def __init__(self, mirror: Mirror, claim: Claim, run: Run, fields: Fields) -> None:
        self._mirror = mirror
        self._memory = mirror.memory
        self._claim = claim
        self._run = run
        self._fields = fields
        self._put = ShelfWriter(claim, "history")
        self._store_failure: CodeActError | None = None
        self._approved: list[Entry] = []
        """If the call fails after these, its user may well ask for them again."""

        self._journal = Journal(claim, run.toolbox, self._stop_for)
        shared = self._memory.shared
        self._pauser: Pauser
        if shared:
            self._pauser = StepPauser(self._journal, claim, run, shared)
        else:
            self._pauser = TurnPauser(self._journal, run.toolbox.tools.approved_later)
        run.toolbox.journal = self._pauser
        run.pauser = self._pauser
        claim.on_lost = self._stop_for

    async def begin(self, number: int, given: Sequence[str], prepare: Prepare) -> Prediction:
        """`given` names the inputs that the caller gave."""

        def write_first_row() -> CallRecord:
            inputs = {name: self._run.inputs.values[name] for name in given}
            record = CallRecord(number=number, inputs=past_calls.pack_all(inputs, self._put))
            self._write(record)
            return record

        if not self._mirror.is_stored:  # Without a head, the row would be cleared up.
            await self._mirror.commit(self._claim, None)
        record = await in_store_thread(write_first_row)
        self._memory.begin_call(self._run)
        return await self._drive(record, prepare)

    async def resolve(
        self, record: CallRecord, entries: Sequence[Entry], decisions: Decisions, prepare: Prepare
    ) -> Prediction:
        pause = self._mirror.pause
        assert pause
        self._memory.begin_call(self._run)
        try:
            await self._carry_out_decisions(pause, entries, decisions)
            loop = await self._prepare_to_go_on(pause, prepare)
            record = record.model_copy(update={"status": "running"})
            await in_store_thread(lambda: self._write(record))
        except BaseException as error:  # The call still waits, and the journal has what ran.
            self._journal.close()
            self._memory.history.abandon()
            self._memory.leave(keeps_inputs=False, has_read_notes=False)
            self._raise(error)

        async def prepared() -> Loop:
            return loop

        return await self._drive(record, prepared)

    # Before a paused call goes on.

    async def _carry_out_decisions(
        self, pause: Pause, entries: Sequence[Entry], decisions: Decisions
    ) -> None:
        toolbox = self._run.toolbox
        self._journal.go_on_with(entries)
        self._approved = [entry for entry in entries if entry.asked]
        made = [entry for entry in entries if entry.number in pause.held and entry.began]
        toolbox.counts.update(pause.counts)
        toolbox.counts.update(entry.name for entry in made)
        offer_ids_again([entry for entry in made if not entry.returned], toolbox.ids)

        calls = ApprovedCalls(self._run, self._journal)
        decided = approvals.decide(entries, decisions)
        await in_store_thread(lambda: calls.check_can_be_made(entries))
        await self._journal.write(decided)
        await calls.report(decided)
        await calls.make_all(entries)

        if any(entry.asked and entry.asked.status == "waiting" for entry in entries):
            self._memory.history.last_run = self._run.log.id
            await self._mirror.commit(self._claim, None)
            await self._raise_pending()

    async def _prepare_to_go_on(self, pause: Pause, prepare: Prepare) -> Loop:
        run = self._run
        results = [entry.result for entry in run.log.history if entry.result]
        has_succeeded = any(result.status == "ok" for result in results)
        run.paused_turn = PausedTurn(pause.step, pause.reply.as_reply(), has_succeeded)
        run.last_reply = run.paused_turn.reply
        run.add_earlier_calls = functools.partial(
            self._memory.history.resume, said=pause.said, is_signed=pause.is_signed
        )
        self._mirror.spoil()
        await self._pauser.resume(pause)
        return await prepare()

    # The run, and its three ends.

    async def _drive(self, record: CallRecord, prepare: Prepare) -> Prediction:
        self._mirror.spoil()
        try:
            prediction = await self._run.drive(await prepare())
            ending = await compute(lambda: prompts.ending(self._fields, prediction.to_dict()))
        except Paused:
            await self._storing(record, self._store_pause(record))
            asked = [waiting.entry for waiting in self._pauser.waiting]
            await ApprovedCalls(self._run, self._journal).report(asked)
            await self._raise_pending()
        except BaseException as error:
            await self._end_with(error, record)
        await self._storing(record, self._store_answer(record, prediction, ending))
        return prediction

    async def _store_answer(self, record: CallRecord, prediction: Prediction, ending: str) -> None:
        self._memory.end_call(ending, None, ())
        self._memory.ids.forget_returned()
        state = await self._memory.latest_state(CancelScope())
        if LATEST_STATE in state.missing:
            raise TransferError(
                f"The call cannot be stored, since {state.missing[LATEST_STATE]}. Ask again."
            )
        answered = await in_store_thread(lambda: record.answered(prediction, self._put))
        await self._commit(state, answered)

    async def _end_with(self, error: BaseException, record: CallRecord) -> NoReturn:
        """Store a call that has failed. Its own error matters more than a failure to store it."""
        keeps_inputs = self._memory.end_call(prompts.UNANSWERED, error, self._journal.account())
        if self._store_failure:
            self._raise(error)
        record = record.model_copy(update={"error": describe_error(error, self._run.scope)})
        try:
            await self._storing(record, self._store_failed(record, keeps_inputs))
        except CodeActError as problem:
            logger.warning("a failed call was not stored whole: %s", printable(str(problem)))
        raise error

    async def _store_failed(self, record: CallRecord, keeps_inputs: bool) -> None:
        offer_ids_again([*self._approved, *self._journal.entries], self._memory.ids)
        state = await self._memory.latest_state(CancelScope())
        failed = record.model_copy(update={"status": "failed"})
        await self._commit(state, failed, keeps_inputs=keeps_inputs)

    async def _store_pause(self, record: CallRecord) -> None:
        run = self._run
        assert run.last_reply
        said, is_signed = self._memory.history.pause(run.log.id)
        self._memory.leave(keeps_inputs=True, has_read_notes=self._has_read_notes())
        waiting = self._pauser.waiting
        pause = Pause(
            step=run.log.step,
            reply=StoredReply.of(run.last_reply),
            said=said,
            is_signed=is_signed or run.last_reply.is_signed,
            held=[one.entry.number for one in waiting],
            counts=run.toolbox.counts,
            stopped_step=self._pauser.stopped_step,
        )

        def pack() -> CallRecord:
            for one in waiting:
                self._journal.note_question(*one)
            finished = [entry for entry in run.log.history if entry.step < run.log.step]
            turns = past_calls.pack_turns(finished, self._put)
            so_far = {"status": "waiting", "turns": turns, "usage": run.log.whole_usage}
            return record.model_copy(update=so_far)

        state = await self._memory.latest_state(CancelScope())
        await self._commit(state, await in_store_thread(pack), pause=pause)

    def _has_read_notes(self) -> bool:
        """A turn that went on and paused again has had no observation, which would have them."""
        paused_turn = self._run.paused_turn
        return paused_turn is None or paused_turn.step < self._run.log.step

    async def _raise_pending(self) -> NoReturn:
        journal = self._journal
        pending = await in_store_thread(lambda: approvals.still_open(journal.entries, journal.get))
        raise ApprovalPending(pending) from None

    # Writing.

    async def _storing(self, record: CallRecord, storing: Awaitable[None]) -> None:
        """If it fails, the call stays as one that was cut off, and its row says why."""
        try:
            await storing
        except Exception as error:
            cut_off = record.model_copy(
                update={"error": record.error or describe_error(error, self._run.scope)}
            )
            try:
                await in_store_thread(lambda: self._write(cut_off))
            except CodeActError:
                logger.debug("a call's failure was not stored", exc_info=True)
            raise

    async def _commit(
        self,
        state: State,
        record: CallRecord,
        *,
        pause: Pause | None = None,
        keeps_inputs: bool = True,
    ) -> None:
        def write_rows(writer: Writer) -> None:
            writer.put_call(record.number, as_json(record))
            writer.clear_journal()
            if pause:
                writer.put_entries({one.number: as_json(one) for one in self._journal.entries})
            else:
                writer.keep_only("journal", ())

        self._journal.close()
        self._mirror.pause = pause
        if keeps_inputs:
            self._mirror.carried = {}
        await self._mirror.commit(self._claim, state, write_rows)

    def _write(self, record: CallRecord) -> None:
        with self._claim.writing() as writer:
            writer.put_call(record.number, as_json(record))

    def _stop_for(self, failure: CodeActError) -> None:
        """Without its claim or its journal, a run must not go on."""
        self._store_failure = self._store_failure or failure
        self._run.cancel()

    def _raise(self, error: BaseException) -> NoReturn:
        if self._store_failure and isinstance(error, Cancelled):
            raise self._store_failure from None
        raise error
