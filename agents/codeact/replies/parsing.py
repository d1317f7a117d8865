"""Selects the code in a model's reply, in time linear in its length. It never repairs any.

A reply ends with its first Python block. The model saw no result before it wrote what follows, so
that may rest on a made-up one.
"""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Container, Sequence
from dataclasses import dataclass

from codeact.messages import NativeCall

# What reading a model's text as Python or JSON may raise.
UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
SOURCE_NAME = "<reply>"
warnings.filterwarnings("ignore", module=SOURCE_NAME)  # The guest gives the code's own warnings.

_PYTHON = re.compile(r"(?:python|py|ipython)[\d.]*|tool_code", re.IGNORECASE)
_SHELL = re.compile(r"(?:ba|z)?sh|shell|terminal", re.IGNORECASE)
_RUNS_CODE = re.compile("python|exec|code|run", re.IGNORECASE)
_REASONING = "think|thinking|reasoning"

# gpt-oss writes in channels. Some servers pass their markers on, and some only the words in them.
_FINAL = r"<\|channel\|>\s*final[^<]{0,40}(?:<\|constrain\|>\w*)?<\|message\|>|assistantfinal"
_CALL = r"to=(?:functions\.)?python\b[^\n]{0,80}?<\|message\|>"
_END_OF_MESSAGE = r"<\|(?:end|return|call)\|>"
_ANALYSIS = r"<\|channel\|>\s*(?:analysis|commentary)|\Aanalysis(?=(?-i:[A-Z]))"

_OPENING = re.compile(
    rf"""
      <(?P<reasoning>{_REASONING})>
    | (?P<reasoning_end></(?:{_REASONING})> | {_FINAL})
    | (?P<call>{_CALL})
    | (?P<analysis>{_ANALYSIS})
    | (?P<fence>`{{3,}}|^[ \t]*+~{{3,}}) [ \t]*+ \{{? (?P<language>[\w.+#-]*+)
    | <(?P<tag>code|execute(?:_i?python)?)>
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ANY_REASONING = re.compile(f"</?(?:{_REASONING})>|{_FINAL}|{_ANALYSIS}", re.IGNORECASE)
_AFTER_ANALYSIS = re.compile(f"{_FINAL}|{_CALL}")
_PYTHON_FENCE = r"^[ \t]*+```++ *+(?i:py)"
_TRY_AT_A_STEP = re.compile(
    r"""final_answer\( | ^Observation\b.{0,20}: | </?(?:tool_call|function|invoke|tool_use)\b
      | "(?:tool|tool_name|thought)"\s*+: | "(?:args|arguments|parameters)"\s*+:\s*+[{"]""",
    re.MULTILINE | re.VERBOSE,
)
_NOT_BLANK = re.compile(r"[^ \t]")

# A fence inside one of these is part of the program, not its end.
_STRING_BODIES = {
    **{q * 3: re.compile(rf"(?>(?:[^\\{q}]|\\.|{q}(?!{q}{q}))*)", re.DOTALL) for q in "'\""},
    **{q: re.compile(rf"(?>(?:[^\\\n{q}]|\\.)*)", re.DOTALL) for q in "'\""},
}


@dataclass(frozen=True)
class ParsedReply:
    thought: str
    """The prose before the code."""
    code: str = ""
    """The first Python block. Empty if there is none."""
    is_closed: bool = False
    """Whether that block has ended, so that no further text could add to its code."""
    rest: str = ""
    """What the model wrote after that block."""
    later_blocks: int = 0
    has_shell: bool = False


@dataclass(frozen=True)
class _Block:
    code: str
    prose_before: int
    """How many pieces of prose come before it."""
    closed_at: int | None = None
    """Where its closing mark ends."""
    is_inline: bool = False
    """A tag within a sentence, which is more likely markup than a step."""


def parse_reply(
    text: str, calls: Sequence[NativeCall] = (), tools: Container[str] = ()
) -> ParsedReply:
    """A native call that holds code counts as a block, unless it names one of the `tools`."""
    text = _normalised(text)
    scan = _Scan(text)
    has_shell = scan.has_shell or any(_SHELL.fullmatch(call.name) for call in calls)

    written = [block for block in scan.blocks if block.code.strip()]
    blocks = [block for block in written if not block.is_inline] or written
    blocks += [_Block(code_in(call), len(scan.prose)) for call in calls if call.name not in tools]
    blocks = [block for block in blocks if block.code.strip()]
    if not blocks:
        prose = _thought(scan.prose)
        if _is_answer_call(prose):
            return ParsedReply("", prose, has_shell=has_shell)
        return ParsedReply(prose, has_shell=has_shell)

    first = blocks[0]
    return ParsedReply(
        thought=_thought(scan.prose[: first.prose_before]),
        code=first.code,
        is_closed=first.closed_at is not None and not first.is_inline,
        rest=text[first.closed_at :].strip() if first.closed_at else "",
        later_blocks=len({block.code.strip() for block in blocks}) - 1,
        has_shell=has_shell,
    )


def _is_answer_call(text: str) -> bool:
    """Whether the text is one call of final_answer and nothing else."""
    if not text.startswith("final_answer("):
        return False
    try:
        return isinstance(ast.parse(text, SOURCE_NAME, "eval").body, ast.Call)
    except UNREADABLE:
        return False


def without_reasoning(text: str) -> str:
    """Drop a leading reasoning block, whose opening the chat template may have written."""
    text = _normalised(text).strip()
    if text.startswith(("{", "```")):
        return text
    ends = rf"\A.*?(?:</(?:{_REASONING})>|{_FINAL})|\A(?:<(?:{_REASONING})>|{_ANALYSIS}).*"
    return re.sub(ends, "", text, count=1, flags=re.IGNORECASE | re.DOTALL).strip()


def reasons_in_text(text: str) -> bool:
    return bool(_ANY_REASONING.search(text))


def prose_answer(text: str) -> str:
    """A reply that has no code, unless it may be a failed try at a step and its made-up result."""
    prose = without_reasoning(text)
    opening = re.findall(r"(?m)^[ \t]*+(?:`{3,}+|~{3,}+)[ \t]*+(\w*)", prose)[::2]
    is_try = any(not language or _SHELL.fullmatch(language) for language in opening)
    return "" if is_try or _TRY_AT_A_STEP.search(prose) else prose


class _Scan:
    """One pass over a reply, which splits it into prose and Python blocks."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._forget()
        self._position = self._markup_until = 0
        # Of the line of the last fence, so that many fences on one line cost no more than one.
        self._line_start = self._first_word = self._line_end = self._shortest_absent = 0
        self._unclosed_until: dict[str, int] = {}
        while opening := _OPENING.search(text, self._position):
            self.prose.append(text[self._position : opening.start()])
            self._position = opening.end()
            self._take(opening)
        self.prose.append(text[self._position :])

    def _forget(self) -> None:
        self.prose: list[str] = []
        self.blocks: list[_Block] = []
        self.has_shell = False

    def _take(self, opening: re.Match[str]) -> None:
        text = self._text
        if opening["reasoning"]:
            closing = re.compile(f"</{opening['reasoning']}>", re.IGNORECASE)
            found = closing.search(text, self._position)
            self._position = found.end() if found else len(text)
        elif opening["reasoning_end"]:  # the chat template had opened it
            self._forget()
        elif opening["analysis"]:
            found = _AFTER_ANALYSIS.search(text, self._position)
            self._position = found.start() if found else len(text)
        elif opening["call"]:  # whatever follows a call speaks for its result
            self._forget()
            code = re.split(_END_OF_MESSAGE, text[self._position :], maxsplit=1)[0]
            self.blocks.append(_Block(code_in(NativeCall("", "python", code)), 0))
            self._position = len(text)
        elif opening["tag"]:
            self._take_tag(opening)
        else:
            self._take_fence(opening)

    def _take_tag(self, opening: re.Match[str]) -> None:
        if opening.start() < self._markup_until:
            self.prose.append(opening[0])
            return
        closing = f"</{opening['tag']}>"
        start, end = self._end_of_python(f"{closing}|{_PYTHON_FENCE}", opening.end())
        if self._text[start:end] not in (closing, ""):  # The prose only speaks of the tag.
            self._markup_until = start
            self.prose.append(opening[0])
            return

        body = self._text[opening.end() : start]
        before, mark, after = body.rpartition("</")
        if start == end and mark and closing.startswith(mark + after):
            body = before  # A stop sequence has left half of the closing tag.
        code = textwrap.dedent(body).strip("\n") if "\n" in body else body.strip()
        starts_a_line = self._text[opening.start() - 1 : opening.start()] in ("", "\n")
        ends_a_line = self._text[end : end + 1] in ("", "\n")
        is_inline = "\n" not in body and not (starts_a_line and ends_a_line)
        self._add_block(code, start, end, is_inline=is_inline)

    def _add_block(self, code: str, start: int, end: int, *, is_inline: bool = False) -> None:
        """`start` and `end` are the span of its closing mark, which is empty if it has none."""
        # If a string was left open, the mark may be a part of it.
        is_closed = start < end and not self._unclosed_until
        self.blocks.append(_Block(code, len(self.prose), end if is_closed else None, is_inline))
        self._position = end

    def _take_fence(self, opening: re.Match[str]) -> None:
        text = self._text
        fence = opening["fence"].strip()
        after = opening.end()
        if after > self._line_end:
            self._line_start = text.rfind("\n", 0, after) + 1
            self._line_end = text.find("\n", after) % (len(text) + 1)
            self._first_word = _skip_blanks(text, self._line_start)
            self._shortest_absent = len(text)
        is_absent = len(fence) >= self._shortest_absent
        if (same_line := -1 if is_absent else text.find(fence, after, self._line_end)) < 0:
            self._shortest_absent = min(self._shortest_absent, len(fence))
        has_words = (
            self._first_word < opening.start() and _skip_blanks(text, after) < self._line_end
        )
        closing = f"(?<!{fence[0]}){fence[0]}{{{len(fence)},}}+"
        if has_words and same_line < 0:  # it is only mentioned
            self.prose.append(opening[0])
        elif not _PYTHON.fullmatch(opening["language"]):
            found = re.compile(closing).search(text, after)
            self._position = found.end() if found else len(text)
            self.prose.append(text[opening.start() : self._position])
            self.has_shell |= bool(_SHELL.fullmatch(opening["language"]))
        elif same_line >= 0:
            self._add_block(text[after:same_line].strip(), same_line, same_line + len(fence))
        else:
            first_line = min(self._line_end + 1, len(text))
            start, end = self._end_of_python(closing, first_line)
            lead = opening.end("fence") - len(fence) - self._line_start
            self._add_block(_unindented(text[first_line:start], lead), start, end)

    def _end_of_python(self, closing: str, position: int) -> tuple[int, int]:
        """Return the span of `closing`, or the end of the text if the code was left open."""
        text = self._text
        comment = rf"\#(?>(?:(?!(?:{closing})[ \t]*+$)[^\n])*)"
        tokens = re.compile(rf"(?P<end>{closing})|{comment}|(?P<quote>['\"])", re.MULTILINE)
        while token := tokens.search(text, position):
            if token["end"]:
                return token.span()
            position = self._after_string(token.start()) if token["quote"] else token.end()
        return len(text), len(text)

    def _after_string(self, start: int) -> int:
        """A quote that opens no whole string is passed over."""
        text = self._text
        for quote in (text[start] * 3, text[start]):
            if text.startswith(quote, start) and start >= self._unclosed_until.get(quote, 0):
                body = _STRING_BODIES[quote].match(text, start + len(quote))
                assert body  # it may be empty
                if text.startswith(quote, body.end()):
                    return body.end() + len(quote)
                self._unclosed_until[quote] = body.end()
        return start + 1


def code_in(call: NativeCall) -> str:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        is_bare = _PYTHON.fullmatch(call.name) and not call.arguments.lstrip().startswith("{")
        return (arguments if isinstance(arguments, str) else call.arguments) if is_bare else ""
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    if _SHELL.fullmatch(call.name) or not _PYTHON.fullmatch(texts.pop("language", "python")):
        return ""
    is_only = len(texts) == 1 and _RUNS_CODE.search(call.name) and "command" not in texts
    return next(iter(texts.values())) if is_only else texts.get("code", "")


def _normalised(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    return text.rstrip().removesuffix("<|return|>") if "<|return|>" in text[-40:] else text


def _unindented(body: str, lead: int) -> str:
    """As in Markdown, the fence's own indentation is not part of the code."""
    first = next((line for line in body.split("\n") if line.strip()), "")
    indent = min(lead, len(first) - len(first.lstrip(" \t")))
    return re.sub(rf"(?m)^[ \t]{{0,{indent}}}", "", body).rstrip(" \t\n")


def _skip_blanks(text: str, position: int) -> int:
    found = _NOT_BLANK.search(text, position)
    return found.start() if found else len(text)


def _thought(pieces: Sequence[str]) -> str:
    joined = "\n".join(filter(None, map(str.strip, pieces)))
    return re.sub(r"(?i)\Athought:\s*", "", joined)
