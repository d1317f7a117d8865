"""What a store has of a conversation as it is now. A change needs a new version of the store."""

import json
from typing import Any

import pydantic

from codeact.conversations import stored_history, values
from codeact.conversations.history import History
from codeact.conversations.journal.pause import Pause
from codeact.conversations.store.shelves import ShelfWriter
from codeact.conversations.store.snapshots import StoredSnapshot
from codeact.conversations.stored_conversation import AgentKind
from codeact.conversations.values import Digest, Get, Packed
from codeact_harness.tools import Retry


class StoredMessages(pydantic.BaseModel):
    """The parts of `stored_history`'s form. A call that has not changed keeps its blocks."""

    calls: list[list[Digest]]
    rest: list[Digest]


class Head(pydantic.BaseModel):
    """Its blocks are on the shelf "state"."""

    agent: AgentKind
    messages: StoredMessages
    snapshot: StoredSnapshot | None
    notes: list[str]
    """What the model has yet to be told of the state."""
    carried: dict[str, Packed]
    """Inputs of calls that were cut off, for the next call. They are on the shelf "history"."""
    retries: list[Retry]
    pause: Pause | None

    def digests(self) -> set[str]:
        lists = [*self.messages.calls, self.messages.rest]
        if self.snapshot:
            lists.append(self.snapshot.blocks)
        if self.pause and self.pause.rerun and self.pause.rerun.before:
            lists.append(self.pause.rerun.before.blocks)
        return {digest for blocks in lists for digest in blocks}


def put_messages(history: History, put: ShelfWriter) -> StoredMessages:
    def put_json(part: object) -> list[str]:
        return values.put_blocks(json.dumps(part).encode(), put)

    rest = stored_history.to_stored(history)
    calls = rest.pop("calls")
    return StoredMessages(calls=list(map(put_json, calls)), rest=put_json(rest))


def get_messages(messages: StoredMessages, get: Get) -> History:
    def get_json(blocks: list[str]) -> Any:
        return json.loads(b"".join(map(get, blocks)))

    calls = list(map(get_json, messages.calls))
    return stored_history.from_stored({**get_json(messages.rest), "calls": calls})
