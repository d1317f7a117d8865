"""The messages for the model.

It only grows, so that each request begins with the last: providers cache that prefix, and Claude
signs its thinking to it. When it no longer fits, it is shortened by a good part at once.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from codeact.messages import Message, Reply
from codeact.prompting.images import Shown, pictures
from codeact.prompting.previews import media
from codeact_proto.preview import shorten

_STUB = 300
_DROPPED = "\n\n(The first {} turns are left out, for lack of room.)"
_EARLIER = "These inputs were given earlier:\n\n{}\n\n"
_RETOLD = "\n\nSo far:\n\n"
_IMAGES_GONE = "\n[Its images are no longer shown.]"
_SIGNED = ("thinking_blocks", "reasoning_details", "reasoning_items")
# Above 20 images Anthropic takes only small ones, and Gemini takes 20 MB in all.
_MAX_IMAGES = 12
_MAX_IMAGE_BYTES = 17 << 20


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

    # The rest is for a call of a conversation.
    earlier: list["Transcript"] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    """What the task says of each, to be said again if this call is left out."""
    pictured: Collection[str] = ()
    """The inputs that hold an image, which their text cannot stand for."""
    reminder: str = ""
    """It stands for the earlier calls that are left out."""
    under_way: str = ""
    """What the model said, while that is being carried out."""
    lacks_signatures: bool = False
    """It has come from a store without them. So with the next turn, all its turns are retold."""
    ending: str = ""
    """The model's last words, once the call is over."""

    def recall(self, inputs: Mapping[str, str]) -> None:
        """Say those again that no call speaks of any more."""
        told = {name for call in (*self.earlier, self) for name in call.inputs}
        if lost := {name: text for name, text in inputs.items() if name not in told}:
            self.inputs |= lost
            self.task = _EARLIER.format("\n\n".join(lost.values())) + self.task

    def describe_inputs(self, inputs: Mapping[str, Any], say: Callable[[Any], str]) -> None:
        self.pictured = [name for name in inputs if pictures(media(inputs[name]))]
        self.inputs = {
            name: say({name: value}) + (_IMAGES_GONE if name in self.pictured else "")
            for name, value in inputs.items()
        }

    def remind(self, reminder: str) -> None:
        """An older one would list variables that may be gone."""
        self.reminder = reminder
        for call in self.earlier:
            call.reminder = ""

    def attach(self, images: Shown) -> None:
        self._make_room_for(images)
        self.images = list(images.parts)
        self.task += images.remark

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

    def messages(self, closing: str = "", *, offers_tools: bool = True) -> list[Message]:
        """With `closing`, for a last call that offers no tools, calls are put into words."""
        messages = [_say("system", self.system)]
        for call in self.earlier:
            messages += call.own_messages(in_words=bool(closing) or not offers_tools)
            messages.append(_say("assistant", call.ending))
        messages += self.own_messages(in_words=bool(closing))
        if closing:  # one message, since some providers refuse two in a row from the user
            last = messages[-1]
            messages[-1] = {**last, **_say("user", f"{last['content']}\n\n{closing}")}
        return list(map(_as_sent, messages))

    def own_messages(self, *, in_words: bool = False) -> list[Message]:
        task = self.reminder + self.task + (_DROPPED.format(self.dropped) if self.dropped else "")
        if self.retold:
            task += _RETOLD + "\n\n".join(map(_retold, self.turns[: self.retold]))
        messages = [{**_say("user", task), "images": self.images}]
        for turn in self.turns[self.retold :]:
            messages += _in_words(turn) if in_words and "tool_calls" in turn[0] else turn
        return messages

    @property
    def earlier_size(self) -> int:
        return sum(call.whole_size() for call in self.earlier)

    @property
    def is_signed(self) -> bool:
        """Whether a reply has more than its text and its calls, which the provider wants back."""
        replies = [turn[0] for turn in self.turns[self.retold :]]
        calls = [call for reply in replies for call in reply.get("tool_calls", ())]
        return (
            self.lacks_signatures
            or any(reply.keys() & _SIGNED for reply in replies)
            or any(call.keys() - {"id", "type", "function"} for call in calls)
        )

    def shorten(self) -> bool:
        """Give up a good part, from the oldest end. Return whether there was any."""
        if self._size() > self.earlier_size and self.shorten_turns():
            return True
        return self._shorten_earlier() or self.shorten_turns()

    def forget_images(self) -> None:
        """Those of earlier calls."""
        for call in self.earlier:
            call.drop_images()
            if call.images:
                call.images = []
                call.task += _IMAGES_GONE

    def forget_signatures(self) -> None:
        """Those of earlier calls, which providers let one leave out."""
        for turn in (turn for call in self.earlier for turn in call.turns):
            turn[0] = {key: item for key, item in turn[0].items() if key not in _SIGNED}

    def _shorten_earlier(self) -> bool:
        """The last call is given up last, and only once its own observations have been cut."""
        if not (calls := self.earlier):
            return False
        size = self.earlier_size
        count = 0
        goal = size - (size + self.whole_size()) * 0.4
        while size > goal and count < len(calls) - 1:
            size -= calls[count].whole_size()
            count += 1
        if not count and not calls[0].shorten_turns():
            count = 1
        self.earlier = calls[count:]
        self.recall({name: text for call in calls[:count] for name, text in call.inputs.items()})
        self.forget_signatures()
        self._drop_thinking()
        return True

    def shorten_turns(self) -> bool:
        before = self._size()
        had_images = self.drop_images()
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
            self.turns = self.turns[count:]
            self.dropped += count
            self.retold = max(0, self.retold - count)
        return had_images or had_thinking or self._size() < before

    def _append(self, turn: list[Message], images: Shown) -> None:
        if any(images):
            self._make_room_for(images)
            turn[-1] = _say("user", turn[-1]["content"] + images.remark) | {"images": images.parts}
        self.turns.append(turn)
        self.under_way = ""
        if self.lacks_signatures:
            self.retold = len(self.turns)
            self.lacks_signatures = False

    def _make_room_for(self, images: Shown) -> None:
        def is_full() -> bool:
            parts = list(images.parts)
            for call in (*self.earlier, self):
                parts += call.images
                parts += (part for turn in call.turns for part in turn[-1].get("images", ()))
            size = sum(len(part["image_url"]["url"]) for part in parts)
            return len(parts) > _MAX_IMAGES or size > _MAX_IMAGE_BYTES

        if is_full():
            self.forget_images()
            self.forget_signatures()
            if is_full():
                self.drop_images()
            self._drop_thinking()

    def whole_size(self) -> int:
        return len(self.reminder) + len(self.task) + self._size() + len(self.ending)

    def drop_images(self) -> bool:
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
        short = shorten(message["content"], limit)
        if len(short) < len(message["content"]) - 50:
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
