"""A conversation's memory in its file. Users keep these, so a change needs a new version."""

import dataclasses
import itertools
import re
from typing import Annotated, Any, Literal, NotRequired

import pydantic
from typing_extensions import TypedDict

from codeact.conversations.history import Memory
from codeact.prompting.transcript import Transcript

_Id = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{16}$")]


# A file may come from anyone. It can hold no system prompt, nor an address for litellm to fetch.
class _Url(TypedDict):
    url: Annotated[str, pydantic.Field(pattern=r"^data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*$")]


class _Image(TypedDict):
    type: Literal["image_url"]
    image_url: _Url


class _Function(TypedDict):
    name: str
    arguments: str


class _ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: _Function


class _Message(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str
    images: NotRequired[list[_Image]]
    tool_calls: NotRequired[list[_ToolCall]]
    tool_call_id: NotRequired[str]
    reasoning_content: NotRequired[str]


def _in_order(messages: list[_Message]) -> list[_Message]:
    roles = "".join(one["role"][0] for one in messages)
    if not re.fullmatch("u(?:a(?:u|t+u?))*", roles):
        raise ValueError("the messages are out of order")
    for one, following in itertools.pairwise(messages):
        if "tool_calls" in one and (one["role"], following["role"]) != ("assistant", "tool"):
            raise ValueError("a call has no result")
        if one["role"] == "assistant" and following["role"] == "tool" and "tool_calls" not in one:
            raise ValueError("a result has no call")
    return messages


class _Call(TypedDict):
    messages: Annotated[list[_Message], pydantic.FailFast(), pydantic.AfterValidator(_in_order)]
    inputs: dict[str, str]
    reminder: str
    ending: str


class _Stored(TypedDict):
    id: _Id
    last_run: _Id | None
    calls: Annotated[list[_Call], pydantic.FailFast()]
    untold: dict[str, str]
    model: str


_STORED = pydantic.TypeAdapter(_Stored)


def to_stored(memory: Memory) -> dict[str, Any]:
    """Without the system prompt, which tells of the policy, or signatures, which rest on it."""
    calls = [
        {**vars(call), "messages": dataclasses.replace(call, reminder="").own_messages()}
        for call in memory.calls
    ]
    return dict(_STORED.validate_python({**vars(memory), "calls": calls}))


def from_stored(fields: object) -> Memory:
    stored = _STORED.validate_python(fields)
    calls = list(map(_as_transcript, stored["calls"]))
    return Memory(stored["id"], stored["last_run"], calls, stored["untold"], stored["model"])


def _as_transcript(call: _Call) -> Transcript:
    task, *rest = (dict[str, Any](one) for one in call["messages"])
    made = Transcript("", task["content"], images=task.get("images", []))
    made.inputs, made.reminder, made.ending = call["inputs"], call["reminder"], call["ending"]
    for message in rest:
        made.turns += [[]] * (message["role"] == "assistant")
        made.turns[-1].append(message)
    return made
