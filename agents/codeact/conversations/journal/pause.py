"""A call that waits for approvals. Users keep these, so a change needs a new version."""

import pydantic

from codeact.conversations.store.snapshots import StoredSnapshot
from codeact.conversations.values import Packed
from codeact.messages import NativeCall, Reply


class Rerun(pydantic.BaseModel):
    """What a step needs in order to run again."""

    before: StoredSnapshot | None
    """The state from just before it."""
    output: str
    """The digest of what it had printed when it began to wait."""
    granted: str
    """The digest of a listing of the granted files."""


class StoppedStep(pydantic.BaseModel):
    result: Packed
    rerun: Rerun | None


class StoredReply(pydantic.BaseModel):
    text: str
    reasoning: str
    calls: list[tuple[str, str, str]]
    """The id, the name and the arguments of each."""

    @classmethod
    def of(cls, reply: Reply) -> "StoredReply":
        calls = [(call.id, call.name, call.arguments) for call in reply.calls]
        return cls(text=reply.text, reasoning=reply.reasoning, calls=calls)

    def as_reply(self) -> Reply:
        calls = [NativeCall(*call) for call in self.calls]
        return Reply(self.text, reasoning=self.reasoning, calls=calls)


class Pause(pydantic.BaseModel):
    """Its messages so far are the conversation's last, and the journal has its turn's calls."""

    step: int
    reply: StoredReply
    said: str
    """The reply, as the model reads it if the turn is never finished."""
    is_signed: bool
    """The provider has signed some of the call's replies. Signatures are not stored."""
    held: list[int]
    """The numbers of the entries that the turn waits for."""
    counts: dict[str, int]
    """Of the calls to each tool that has a `max_calls`."""
    stopped_step: StoppedStep | None
    """None in ReAct."""

    @property
    def rerun(self) -> Rerun | None:
        return self.stopped_step.rerun if self.stopped_step else None
