"""A conversation's file. Users keep these, so a change needs a new version."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pydantic

from codeact.conversations import stored_history
from codeact.conversations.history import History
from codeact.conversations.past_calls import CallRecord
from codeact.conversations.values import AllBlocks, LocalBlocks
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
    past_calls: Sequence[CallRecord] = ()
    blocks: AllBlocks = ()
    """Those of the past calls' values."""


class _Header(pydantic.BaseModel):
    agent: AgentKind
    memory: Any
    snapshot: About | None
    notes: list[str] = pydantic.Field(default=[], fail_fast=True)
    past_calls: list[CallRecord] = pydantic.Field(default=[], fail_fast=True)


def write(
    path: FilePath, conversation: StoredConversation, known: Mapping[str, stored.Tag]
) -> stored.Tag:
    """`known` has the tag of each file that the conversation has read or written."""
    snapshot = conversation.snapshot
    header = {
        "agent": conversation.kind,
        "memory": stored_history.to_stored(conversation.history),
        "snapshot": snapshot.about.model_dump() if snapshot else None,
        "notes": list(conversation.notes),
        "past_calls": list(map(_as_data, conversation.past_calls)),
    }
    spool = snapshot.spool if snapshot else None
    return stored.write(path, "conversation", header, spool, conversation.blocks, known)


def read(
    path: FilePath, kind: AgentKind, policy: Policy
) -> tuple[StoredConversation, LocalBlocks, stored.Tag]:
    with stored.reading(path, "conversation", size_limit(policy)) as contents:
        header = _Header.model_validate(contents.header)
        if header.agent != kind:
            raise ValueError(f"a {header.agent} agent had it. Resume it with one of those.")
        history = stored_history.from_stored(header.memory)
        snapshot = SnapshotData(header.snapshot, contents.spool) if header.snapshot else None
        blocks = LocalBlocks(contents.attachments)
        conversation = StoredConversation(
            kind, history, snapshot, header.notes, header.past_calls, blocks
        )
        return conversation, blocks, contents.tag


def _as_data(record: CallRecord) -> dict[str, Any]:
    return {**record.model_dump(), "time": record.time.isoformat()}
