"""What a model is told of a journal's calls, so that it repeats none."""

from collections.abc import Iterable, Sequence

from codeact.conversations.journal.entry import Entry
from codeact_harness.sandbox import CallLog, Fate
from codeact_harness.tools import CallIds
from codeact_proto.preview import shorten

_NOT_MADE = "These tool calls were approved, but did not run: {}."
_MAX_NOT_MADE = 3000


def account(entries: Sequence[Entry]) -> list[str]:
    """Calls that a person was asked about have lines of their own, or others could bury them."""
    asked = CallLog()
    others = CallLog()
    not_made = []
    for entry in entries:
        fate = _fate(entry)
        log = asked if entry.asked else others
        log.add(entry.number, entry.name, _told(entry), fate)
        if entry.asked and fate is None:
            not_made.append(_told(entry))
    lines = [*others.notes(is_cut_short=True), *asked.notes(is_cut_short=True)]
    if not_made:
        lines.append(_NOT_MADE.format(shorten(", ".join(not_made), _MAX_NOT_MADE)))
    return lines


def offer_ids_again(entries: Iterable[Entry], ids: CallIds) -> None:
    """If the model does repeat one of these calls, the tool can tell."""
    for entry in entries:
        if entry.id:
            ids.offer_again(entry.fingerprint, entry.id, has_returned=bool(entry.returned))


def _fate(entry: Entry) -> Fate | None:
    if entry.began:
        return {True: Fate.RETURNED, False: Fate.RAISED, None: Fate.UNFINISHED}[entry.returned]
    is_unapproved = entry.was_refused or (entry.asked and entry.asked.status != "approved")
    return Fate.UNAPPROVED if is_unapproved else None


def _told(entry: Entry) -> str:
    if entry.began and entry.returned is None:
        return f"{entry.text} (its outcome is unknown)"
    if entry.returned:
        return f"{entry.text} -> {entry.outcome}"
    return f"{entry.text} ({entry.outcome})" if entry.outcome else entry.text
