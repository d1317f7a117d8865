"""The conversation with the model.

It only grows, so that each request begins with the last: providers cache that prefix, and Claude
signs its thinking to it. When it no longer fits, it is shortened by a good part at once.
"""

from dataclasses import dataclass, field

from codeact.llm.base import Message, Reply
from codeact.llm.images import Shown
from codeact_proto.preview import shorten

_STUB = 300
_DROPPED = "\n\n(The first {} turns are left out, for lack of room.)"
_RETOLD = "\n\nSo far:\n\n"
_IMAGES_GONE = "\n[Its images are no longer shown.]"
_SIGNED = ("thinking_blocks", "reasoning_details", "reasoning_items")
# Above 20 images Anthropic takes only small ones, and Gemini takes 20 MB in all.
_MAX_IMAGES, _MAX_IMAGE_BYTES = 12, 17 << 20


@dataclass
class Transcript:
    """All that a loop remembers, as plain data. It is shortened in whole turns, oldest first."""

    system: str
    task: str
    turns: list[list[Message]] = field(default_factory=list)
    dropped: int = 0
    retold: int = 0
    """So many of the first turns are told within the task, without their signed thinking."""
    images: list[Message] = field(default_factory=list)
    """Those of the inputs. They stay with the task."""

    def add(self, said: str, observed: str, images: Shown = Shown()) -> None:  # noqa: B008
        self._append([_say("assistant", said or "(empty)"), _say("user", observed)], images)

    def add_calls(self, reply: Reply, results: list[str], images: Shown = Shown()) -> None:  # noqa: B008
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            | dict(c.extra)
            for c in reply.calls
        ]
        said = {**_say("assistant", reply.text), **(reply.echo or {}), "tool_calls": calls}
        answers = zip(reply.calls, results, strict=True)
        turn = [said, *({**_say("tool", r), "tool_call_id": c.id} for c, r in answers)]
        # A tool's result can hold no image.
        self._append([*turn, *[_say("user", "Its images:")] * any(images)], images)

    def messages(self, closing: str = "") -> list[Message]:
        """With `closing`, for a last call that offers no tools, calls are put into words."""
        task = self.task + (_DROPPED.format(self.dropped) if self.dropped else "")
        if self.retold:
            task += _RETOLD + "\n\n".join(map(_retold, self.turns[: self.retold]))
        messages = [_say("system", self.system), {**_say("user", task), "images": self.images}]
        for turn in self.turns[self.retold :]:
            messages += _in_words(turn) if closing and "tool_calls" in turn[0] else turn
        if closing:  # one message, since some providers refuse two in a row from the user
            last = messages[-1]
            messages[-1] = {**last, **_say("user", f"{last['content']}\n\n{closing}")}
        return list(map(_as_sent, messages))

    def shorten(self) -> bool:
        """Give up a good part, the oldest observations first. Return whether there was any."""
        before, had_images = self._size(), self._drop_images()
        goal = before * 0.6
        for turn in self.turns[:-1]:
            if self._size() > goal:
                _cut(turn, _STUB)
        if self.turns and self._size() > goal:
            _cut(
                self.turns[-1],
                max(_STUB, _size(self.turns[-1][1:]) // 2 // len(self.turns[-1][1:])),
            )
        had_thinking = self._drop_thinking()
        if self._size() > before * 0.9 and not (had_images or had_thinking):
            count = len(self.turns) // 2  # what is left is the model's own words
            self.turns, self.dropped = self.turns[count:], self.dropped + count
            self.retold = max(0, self.retold - count)
        return had_images or had_thinking or self._size() < before

    def _append(self, turn: list[Message], images: Shown) -> None:
        if any(images):
            earlier = (part for turn in self.turns for part in turn[-1].get("images", ()))
            parts = [*self.images, *earlier, *images.parts]
            size = sum(len(part["image_url"]["url"]) for part in parts)
            if len(parts) > _MAX_IMAGES or size > _MAX_IMAGE_BYTES:
                self._drop_images()
                self._drop_thinking()
            turn[-1] = _say("user", turn[-1]["content"] + images.remark) | {"images": images.parts}
        self.turns.append(turn)

    def _drop_images(self) -> bool:
        turns = [turn for turn in self.turns if turn[-1].get("images")]
        for turn in turns:
            turn[-1] = _say("user", turn[-1]["content"] + _IMAGES_GONE)
        return bool(turns)

    def _drop_thinking(self) -> bool:
        """It is void once what came before it has changed, and a call without it may be refused."""
        if is_signed := any(turn[0].keys() & _SIGNED for turn in self.turns[self.retold :]):
            self.retold = len(self.turns)
        return is_signed

    def _size(self) -> int:
        return sum(map(_size, self.turns))


def _size(messages: list[Message]) -> int:
    return sum(len(m["content"]) + len(str(m.get("tool_calls", ""))) for m in messages)


def _cut(turn: list[Message], limit: int) -> None:
    for index, message in enumerate(turn[1:], 1):
        if len(short := shorten(message["content"], limit)) < len(message["content"]) - 50:
            turn[index] = {**message, "content": short}


def _in_words(turn: list[Message], speaker: str = "I call") -> list[Message]:
    said, *results = turn
    calls = [
        f"{speaker} {c['function']['name']} with {c['function']['arguments']}"
        for c in said["tool_calls"]
    ]
    told = (
        f"Observation:\n{one['content']}" if one["role"] == "tool" else one["content"]
        for one in results
    )
    return [
        _say("assistant", "\n".join([said["content"], *calls]).strip()),
        {**_say("user", "\n".join(told)), "images": results[-1].get("images", ())},
    ]


def _retold(turn: list[Message]) -> str:
    said, observed = _in_words(turn, "You called") if "tool_calls" in turn[0] else turn
    return f"{said['content']}\n{observed['content']}"


def _as_sent(message: Message) -> Message:
    plain = {key: item for key, item in message.items() if key != "images"}
    if images := message.get("images"):
        plain["content"] = [{"type": "text", "text": message["content"]}, *images]
    elif "tool_calls" in message:  # Gemini refuses an empty text
        plain["content"] = message["content"] or None
    return plain


def _say(role: str, content: str) -> Message:
    # A lone surrogate from a guest cannot be sent as JSON.
    return {"role": role, "content": content.encode("utf-8", "backslashreplace").decode()}
