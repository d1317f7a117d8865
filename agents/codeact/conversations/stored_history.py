"""A conversation's history in its file. Users keep these, so a change needs a new version."""

import dataclasses
import itertools
import re
from typing import Annotated, Any, Literal, NotRequired

import pydantic
from typing_extensions import TypedDict

from codeact.conversations.history import History
from codeact.prompting.transcript import Transcript

_Id = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{16}$")]


def _only_text(inputs: object) -> object:
    """pydantic would make an error for each wrong value, and a file can hold millions."""
    if isinstance(inputs, dict) and not all(isinstance(text, str) for text in inputs.values()):
        raise ValueError("an input is not text")
    return inputs


_Inputs = Annotated[dict[str, str], pydantic.BeforeValidator(_only_text)]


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
    images: NotRequired[Annotated[list[_Image], pydantic.FailFast()]]
    tool_calls: NotRequired[Annotated[list[_ToolCall], pydantic.FailFast()]]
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
    inputs: _Inputs
    reminder: str
    ending: str


class _Stored(TypedDict):
    id: _Id
    last_run: _Id | None
    calls: Annotated[list[_Call], pydantic.FailFast()]
    untold: _Inputs
    model: str
    cut_off: NotRequired[Annotated[list[str], pydantic.FailFast()]]


_STORED = pydantic.TypeAdapter(_Stored)


def to_stored(history: History) -> dict[str, Any]:
    """Without the system prompt, which tells of the policy, or signatures, which rest on it."""
    calls = [
        {**vars(call), "messages": dataclasses.replace(call, reminder="").own_messages()}
        for call in history.calls
    ]
    return dict(_STORED.validate_python({**vars(history), "calls": calls}))


def from_stored(fields: object) -> History:
    stored = _STORED.validate_python(fields)
    calls = list(map(_as_transcript, stored["calls"]))
    return History(
        stored["id"],
        stored["last_run"],
        calls,
        stored["untold"],
        stored["model"],
        stored.get("cut_off", []),
    )


def _as_transcript(call: _Call) -> Transcript:
    task, *rest = (dict[str, Any](one) for one in call["messages"])
    transcript = Transcript(
        "",
        task["content"],
        images=task.get("images", []),
        inputs=call["inputs"],
        reminder=call["reminder"],
        ending=call["ending"],
    )
    for message in rest:
        if message["role"] == "assistant":
            transcript.turns.append([])
        transcript.turns[-1].append(message)
    return transcript
