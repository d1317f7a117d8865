"""When to hang up on a model that writes on past its code, so as not to wait or pay for that.

A `stop` sequence cannot do this: a fence also occurs in strings and in reasoning, and some models
refuse `stop`. So the reply is streamed, and read by the same rule that selects its code.
"""

import re

from codeact.messages import Reply
from codeact.replies.parsing import parse_reply, reasons_in_text

# In characters. A closing remark is not worth the exact token count that a hang-up loses.
_RUNS_ON = 200
_CLOSING_MARK = re.compile(r"```|~~~|</(?:code|execute\w*)>", re.IGNORECASE)
_RECENT = 50
# Each look is a pass over the whole reply, and a block can hold any number of fences.
_MAX_LOOKS = 200


class EarlyStop:
    """What one model's whole replies have shown about it."""

    def __init__(self) -> None:
        self._has_run_on = False
        self._has_finished_a_reply = False
        self._is_ruled_out = False

    @property
    def is_due(self) -> bool:
        # A reply that was cut off may be reasoning whose end never came, so one must be whole.
        return self._has_run_on and self._has_finished_a_reply and not self._is_ruled_out

    def give_up(self) -> None:
        self._is_ruled_out = True

    def learn(self, reply: Reply) -> None:
        # In a stream, a draft in the model's reasoning can look like its first block.
        if reply.reasoning or reasons_in_text(reply.text):
            self.give_up()
        self._has_finished_a_reply |= not reply.cut_off
        self._has_run_on |= len(parse_reply(reply.text).rest) > _RUNS_ON


class StreamWatch:
    """Finds where a reply that comes in pieces is past its code."""

    def __init__(self) -> None:
        self.text = ""
        self._looks = 0

    def is_past_its_code(self, piece: str) -> bool:
        self.text += piece
        recent = self.text[-_RECENT - len(piece) :]
        if self._looks >= _MAX_LOOKS or not _CLOSING_MARK.search(recent):
            return False
        self._looks += 1
        return has_whole_code(self.text)


def has_whole_code(text: str) -> bool:
    """Whether the beginning of a reply has a whole block, and words after it."""
    parsed = parse_reply(text)
    return parsed.is_closed and bool(parsed.rest)
