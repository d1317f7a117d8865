"""When to hang up on a model that writes on past its code, so as not to wait or pay for that.

A `stop` sequence cannot do this: a fence also occurs in strings and in reasoning, and some models
refuse `stop`. So the reply is streamed, and read by the same rule that selects its code.
"""

import re

from codeact.llm.base import Reply
from codeact.llm.parsing import parse_reply, reasons_in_text

# In characters. A closing remark is not worth the exact token count that a hang-up loses.
_RUNS_ON = 200
_CLOSING_MARK = re.compile("```|~~~|</")
_RECENT = 100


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


def is_past_its_code(text: str) -> bool:
    """Whether the beginning of a reply has a whole block, and words after it."""
    if not _CLOSING_MARK.search(text[-_RECENT:]):  # This spares most pieces a whole pass.
        return False
    parsed = parse_reply(text)
    return parsed.is_closed and bool(parsed.rest)
