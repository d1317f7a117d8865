"""A conversation's file. Users keep these, so a change needs a new version."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import pydantic

from codeact.conversations import stored_history
from codeact.conversations.history import History
from codeact_harness.policy import Policy
from codeact_harness.sandbox import About, SnapshotData, size_limit, stored

AgentKind = Literal["CodeAct", "ReAct"]
FilePath = stored.FilePath


@dataclasses.dataclass
class StoredConversation:
    kind: AgentKind
    history: History
    snapshot: SnapshotData | None = None
    notes: Sequence[str] = ()
    """What the model has yet to be told of the state."""


class _Header(pydantic.BaseModel):
    agent: AgentKind
    memory: Any
    snapshot: About | None
    notes: list[str] = pydantic.Field(default=[], fail_fast=True)


def write(path: FilePath, conversation: StoredConversation) -> None:
    snapshot = conversation.snapshot
    header = {
        "agent": conversation.kind,
        "memory": stored_history.to_stored(conversation.history),
        "snapshot": snapshot.about.model_dump() if snapshot else None,
        "notes": list(conversation.notes),
    }
    stored.write(path, "conversation", header, snapshot.spool if snapshot else None)


def read(path: FilePath, kind: AgentKind, policy: Policy) -> StoredConversation:
    with stored.reading(path, "conversation", size_limit(policy)) as (fields, spool):
        header = _Header.model_validate(fields)
        if header.agent != kind:
            raise ValueError(f"a {header.agent} agent had it. Resume it with one of those.")
        history = stored_history.from_stored(header.memory)
        snapshot = SnapshotData(header.snapshot, spool) if header.snapshot else None
        return StoredConversation(kind, history, snapshot, header.notes)
