"""Ends a call that will never go on, so that the next call's model learns what it had done."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from codeact.conversations import values
from codeact.conversations.in_store.mirror import Mirror
from codeact.conversations.journal.account import account, offer_ids_again
from codeact.conversations.journal.entry import Entry
from codeact.conversations.past_calls import CallRecord
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import as_json
from codeact.conversations.store.shelves import ShelfReader
from codeact.prompting import prompts
from codeact_proto.preview import shorten

if TYPE_CHECKING:
    from codeact.conversations.store.rows import Writer

CUT_OFF = "The call was cut off, since its worker stopped or lost the store."
_NOT_RESOLVED = "The call had stopped for an approval, and a new call came before it went on."
# In bytes. A larger input is only named.
_MAX_LOADED = 1 << 20
_MAX_TEXT = 4000


async def end_unfinished(
    mirror: Mirror, claim: Claim, record: CallRecord, entries: Sequence[Entry]
) -> None:
    memory = mirror.memory
    get = ShelfReader(mirror.rows, "history")
    mirror.spoil()
    if mirror.pause:  # Its request, its inputs and its first turns have been stored.
        memory.history.end_paused(mirror.pause.said)
        request = None
    else:
        request = await in_store_thread(lambda: _previews(record.inputs, get))
        mirror.carried |= record.inputs
        memory.history.forget_inputs(record.inputs)
    note = prompts.cut_off_call(request, account(entries), has_code=memory.shared is not None)
    memory.history.add_note(note)
    offer_ids_again(entries, memory.ids)
    mirror.pause = None
    why = _NOT_RESOLVED if record.status == "waiting" else CUT_OFF
    asked = account([entry for entry in entries if entry.asked])
    failed = record.failed(" ".join([record.error or why, *asked]))

    def write_rows(writer: Writer) -> None:
        writer.put_call(failed.number, as_json(failed))
        writer.clear_journal()
        writer.keep_only("journal", ())

    await mirror.commit(claim, None, write_rows)


def _previews(inputs: Mapping[str, values.Packed], get: values.Get) -> dict[str, str]:
    previews = {}
    for name, packed in inputs.items():
        if packed.size > _MAX_LOADED:
            previews[name] = "..."
            continue
        value = values.unpack(packed, get)
        if isinstance(value, str):
            previews[name] = shorten(repr(value), _MAX_TEXT)
        else:
            previews[name] = prompts.result_preview(value)
    return previews
