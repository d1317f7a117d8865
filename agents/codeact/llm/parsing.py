"""Selects the code in a model's reply. It never repairs any."""

import re
import textwrap
from dataclasses import dataclass

_PYTHON = re.compile(r"(?:python|py|ipython)[\d.]*|tool_code", re.IGNORECASE)
_PYTHON_FENCE = re.compile(r"^[ \t]*```+ *py", re.IGNORECASE | re.MULTILINE)
_LINE_END = re.compile(r"\n|\Z")
_REASONING = "think|thinking|reasoning"

_OPENING = re.compile(
    rf"""
      <(?P<reasoning>{_REASONING})>
    | (?P<reasoning_end></(?:{_REASONING})>)
    | (?P<fence>`{{3,}}|^[ \t]*~{{3,}}) [ \t]* \{{? (?P<language>[\w.+#-]*)
    | (?P<tag><code>)
    | (?P<observation>^Observation:)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)

# A fence inside one of these is part of the program, not its end.
_PYTHON_STRING = r"""
      \"\"\"(?:[^\\]|\\.)*?\"\"\" | '''(?:[^\\]|\\.)*?'''
    | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+'
"""


@dataclass(frozen=True)
class ParsedReply:
    thought: str
    code: str
    """Every Python block, in order. Empty if there is none."""


def parse_reply(text: str) -> ParsedReply:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    prose: list[str] = []
    fenced: list[str] = []
    tagged: list[str] = []
    position = 0
    while opening := _OPENING.search(text, position):
        prose.append(text[position : opening.start()])
        position = opening.end()
        if opening["reasoning"]:
            closing = re.compile(rf"</{opening['reasoning']}>|\Z", re.IGNORECASE)
            position = _search(closing, text, position).end()
        elif opening["reasoning_end"]:  # the chat template had opened it
            prose, fenced, tagged = [], [], []
        elif opening["observation"]:
            if fenced or tagged:  # the model made up a result, and what follows builds on it
                position = len(text)
            else:
                prose.append(opening[0])
        elif opening["tag"]:
            body, end = _python_until("</code>", text, position)
            if _PYTHON_FENCE.search(body):  # the prose only speaks of the tag
                prose.append(opening[0])
                continue
            position = end
            tagged.append(textwrap.dedent(body).strip("\n") if "\n" in body else body.strip())
        elif _is_only_mentioned(opening, text):
            prose.append(opening[0])
        elif _PYTHON.fullmatch(opening["language"]):
            body, position = _fenced_python(opening, text)
            fenced.append(body)
        else:
            closing = re.compile(rf"{_closing_fence(opening)}|\Z")
            position = _search(closing, text, position).end()
            prose.append(text[opening.start() : position])
    prose.append(text[position:])
    thought = "\n".join(filter(None, map(str.strip, prose)))
    # Beside a fence, <code> is only markup in the prose.
    blocks = [block for block in fenced or tagged if block.strip()]
    return ParsedReply(re.sub(r"(?i)\Athought:\s*", "", thought), "\n".join(blocks))


def without_reasoning(text: str) -> str:
    """Drop a leading reasoning block, whose opening the chat template may have written."""
    text = text.removeprefix("\ufeff").strip()
    if text.startswith(("{", "```")):
        return text
    ends = rf"\A.*?</(?:{_REASONING})>|\A<(?:{_REASONING})>.*"
    return re.sub(ends, "", text, count=1, flags=re.IGNORECASE | re.DOTALL).strip()


def _is_only_mentioned(opening: re.Match[str], text: str) -> bool:
    """A fence with words on both sides, and no end on its line."""
    before = text[text.rfind("\n", 0, opening.start()) + 1 : opening.start()]
    after = text[opening.end() : _search(_LINE_END, text, opening.end()).start()]
    return bool(before.strip() and after.strip()) and opening["fence"] not in after


def _fenced_python(opening: re.Match[str], text: str) -> tuple[str, int]:
    line_end = _search(_LINE_END, text, opening.end()).end()
    one_line, fence, _ = text[opening.end() : line_end].partition(opening["fence"].strip())
    if fence:
        return one_line.strip(), opening.end() + len(one_line) + len(fence)
    body, end = _python_until(_closing_fence(opening), text, line_end)
    # As in Markdown, the fence's own indentation is not part of the code.
    lead = text[text.rfind("\n", 0, opening.start()) + 1 : opening.end("fence")].rstrip("`~")
    first = next((line for line in body.split("\n") if line.strip()), "")
    indent = min(len(lead), len(first) - len(first.lstrip(" \t")))
    return re.sub(rf"(?m)^[ \t]{{0,{indent}}}", "", body).rstrip(" \t\n"), end


def _closing_fence(opening: re.Match[str]) -> str:
    fence = opening["fence"].strip()
    return f"{fence[0]}{{{len(fence)},}}"


def _python_until(closing: str, text: str, start: int) -> tuple[str, int]:
    """Return the code up to `closing`, or to the end if it was left open, and where it ends."""
    comment = rf"\#(?:(?!{closing}[ \t]*(?:\n|\Z))[^\n])*+"
    tokens = re.compile(
        rf"(?P<end>{closing}) | {comment} | {_PYTHON_STRING}", re.VERBOSE | re.DOTALL
    )
    for token in tokens.finditer(text, start):
        if token["end"]:
            return text[start : token.start()], token.end()
    return text[start:], len(text)


def _search(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = pattern.search(text, position)
    assert match is not None  # each pattern also matches the end of the text
    return match
