"""Approvals that wait in a store, as the user sees and decides them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from codeact.conversations import values
from codeact.conversations.journal.entry import Asked, Entry
from codeact_harness.errors import CodeActError, ConfigError, ConflictError
from codeact_harness.tools import describe_failure, not_approved, show_call

Decisions = Mapping[str, bool | str]

_MAX_REASON = 2000


@dataclass(frozen=True)
class PendingApproval:
    """A tool call that has not run, and waits for `Conversation.resolve`.

    `str(approval)` is the whole call, as text that is safe in a terminal.

    Attributes:
        id: Its key in the decisions that `resolve` takes.
        name: The tool.
        arguments: The validated arguments, with the defaults. It will run with exactly these.
            A model or a dataclass among them is an object with those fields.
        expires: From this time on, in UTC, it is refused.
    """

    id: str
    name: str
    arguments: Mapping[str, Any] = field(hash=False)
    expires: datetime

    def __str__(self) -> str:
        return show_call(self.name, self.arguments)


class ApprovalPending(CodeActError):
    """A call has stopped at a tool with `approve="later"`, and is stored. Call `resolve` to go on.

    Attributes:
        approvals: A `PendingApproval` for each tool call that waits.
    """

    def __init__(self, approvals: Sequence[PendingApproval]) -> None:
        super().__init__(approvals)
        self.approvals = list(approvals)

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(approval.name for approval in self.approvals))
        return (
            f"The conversation waits for the approval of {names}. Show chat.pending to a person, "
            "and go on with chat.resolve({approval.id: True})."
        )


def still_open(entries: Sequence[Entry], get: values.Get) -> list[PendingApproval]:
    return [
        PendingApproval(asked.id, entry.name, shown_arguments(asked, get), asked.expires)
        for entry in entries
        if (asked := entry.asked) and asked.is_open
    ]


def shown_arguments(asked: Asked, get: values.Get) -> dict[str, Any]:
    return {name: values.unpack(packed, get) for name, packed in asked.arguments.items()}


def check_decisions(decisions: Decisions) -> None:
    remedy = (
        "resolve takes a dict from each approval's id to True, False or a reason to refuse, as in "
        "chat.resolve({approval.id: True})."
    )
    if not isinstance(decisions, Mapping):
        raise ConfigError(remedy)
    for id, verdict in decisions.items():
        if not (isinstance(id, str) and isinstance(verdict, bool | str)):
            raise ConfigError(f"{remedy} It was given {id!r:.60}: {verdict!r:.60}.")


def decide(entries: Sequence[Entry], decisions: Decisions) -> list[Entry]:
    """Change the entries that are decided now, or have expired, and return them."""
    decided = []
    for entry in entries:
        asked = entry.asked
        if asked is None or not (asked.status == "waiting" or entry.is_due):
            continue
        verdict = decisions.get(asked.id)
        if asked.has_expired:
            what = "it was not made" if entry.is_due else "nobody answered"
            _refuse(entry, asked, f"{what} in {asked.timeout:g} s")
            asked.status = "expired"
        elif verdict is None or entry.is_due:
            continue
        elif verdict is True:
            asked.status = "approved"
        else:
            _refuse(entry, asked, verdict[:_MAX_REASON] if verdict else "")
        decided.append(entry)
    return decided


def check_no_conflict(entries: Sequence[Entry], decisions: Decisions, conversation: str) -> None:
    """To repeat a decision does no harm, as when a request is retried."""
    statuses = {entry.asked.id: entry.asked.status for entry in entries if entry.asked}
    for id, verdict in decisions.items():
        if id not in statuses:
            raise not_waiting(id, conversation)
        if statuses[id] == ("refused" if verdict is True else "approved"):
            raise ConflictError(f"The call {id} has been {statuses[id]} already, and stays so.")


def not_waiting(id: str | None, conversation: str) -> ConflictError:
    what = f"The approval {id!r:.60} does not wait" if id else "No call waits"
    return ConflictError(
        f"{what} in the conversation {conversation!r}. Either an id is wrong, or it has been "
        "resolved already: see chat.pending and chat.history."
    )


def _refuse(entry: Entry, asked: Asked, reason: str) -> None:
    asked.status = "refused"
    asked.reason = reason
    entry.was_refused = True
    entry.outcome = reason
    entry.failure = describe_failure(not_approved(entry.name, reason))
