"""The conversation with the model, which can be shortened when it no longer fits."""

from dataclasses import dataclass, field
from typing import Any

from codeact.llm.base import Message, Reply
from codeact_proto.preview import shorten

_STUB = 300
_DROPPED = "\n\n(The first {} turns are left out, for lack of room.)"


@dataclass
class Transcript:
    """All that a loop remembers, as plain data. It is shortened in whole turns, oldest first."""

    system: str
    task: str
    turns: list[list[Message]] = field(default_factory=list)
    dropped: int = 0
    images: list[dict[str, Any]] = field(default_factory=list)
    """Of the last turn, for a model that can see."""

    def add(self, said: str, observed: str) -> None:
        self.turns.append([_say("assistant", said or "(empty)"), _say("user", observed)])

    def add_calls(self, reply: Reply, results: list[str]) -> None:
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in reply.calls
        ]
        said = {**_say("assistant", reply.text), **(reply.echo or {}), "tool_calls": calls}
        answers = zip(reply.calls, results, strict=True)
        self.turns.append([said, *({**_say("tool", r), "tool_call_id": c.id} for c, r in answers)])

    def messages(self, closing: str = "") -> list[Message]:
        """With `closing`, for a last call that offers no tools, calls are put into words."""
        task = self.task + (_DROPPED.format(self.dropped) if self.dropped else "")
        messages = [_say("system", self.system), _say("user", task)]
        for turn in self.turns:
            messages += _in_words(turn) if closing and "tool_calls" in turn[0] else turn
        if closing:  # one message, since some providers refuse two in a row from the user
            messages[-1] = _say("user", f"{messages[-1]['content']}\n\n{closing}")
        return messages

    def shorten(self) -> bool:
        """Give up a good part, the oldest observations first. Return whether there was any."""
        before, had_images = self._size(), bool(self.images)
        self.images, goal = [], before * 0.6
        for turn in self.turns[:-1]:
            if self._size() > goal:
                _cut(turn, _STUB)
        if self.turns and self._size() > goal:
            _cut(
                self.turns[-1],
                max(_STUB, _size(self.turns[-1][1:]) // 2 // len(self.turns[-1][1:])),
            )
        if self._size() > before * 0.9 and not had_images:  # what is left is the model's own words
            count = len(self.turns) // 2
            self.turns, self.dropped = self.turns[count:], self.dropped + count
        return had_images or self._size() < before

    def _size(self) -> int:
        return sum(map(_size, self.turns))


def _size(messages: list[Message]) -> int:
    return sum(len(m["content"]) + len(str(m.get("tool_calls", ""))) for m in messages)


def _cut(turn: list[Message], limit: int) -> None:
    for index, message in enumerate(turn[1:], 1):
        if len(short := shorten(message["content"], limit)) < len(message["content"]) - 50:
            turn[index] = {**message, "content": short}


def _in_words(turn: list[Message]) -> list[Message]:
    said, *results = turn
    calls = [
        f"I call {c['function']['name']} with {c['function']['arguments']}"
        for c in said["tool_calls"]
    ]
    return [
        _say("assistant", "\n".join([said["content"], *calls]).strip()),
        _say("user", "\n".join(f"Observation:\n{result['content']}" for result in results)),
    ]


def _say(role: str, content: str) -> Message:
    # A lone surrogate from a guest cannot be sent as JSON.
    return {"role": role, "content": content.encode("utf-8", "backslashreplace").decode()}
