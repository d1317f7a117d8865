"""Turns magics and shell lines into calls, in linear time. Every line keeps its number.

It is only for code that is not valid Python as it stands.
"""

import re

HELPER = "__notebook__"

_CELL_MAGIC = re.compile(r"(?>(?:[ \t]*+(?:#[^\n]*+)?\n)*)[ \t]*+%%(\w++)([^\n]*+)\n?")
_TARGET = r"[\w.*,()\[\] \t'\"]++=[ \t]*+"
_ESCAPED = re.compile(
    rf"(?P<lead>[ \t]*+(?P<target>{_TARGET})?)(?P<escape>!(?!=)!?|%%?(?=[^\W\d]))"
    r"(?P<rest>(?>(?:\\\n|[^\n])*))"
)
_HELP = re.compile(r"(?m)([ \t]*+)(?=[\w.]*+\?)(\?{0,2}+)([^\W\d][\w.]*+)(\?{0,2}+)[ \t]*+$")
# IPython takes these without their % when they are the whole cell.
_AUTOMAGIC = re.compile(r"\s*+((?:pip|cd|ls|cat|mkdir|time|timeit|run|matplotlib) [^\n]*+)\s*+")
_TOKEN = re.compile(
    "|".join(
        [
            *(rf"{q}{q}{q}(?>(?:[^\\{q}]|\\.|{q}(?!{q}{q}))*)(?:{q}{q}{q})?" for q in "'\""),
            *(rf"{q}(?>(?:[^\\\n{q}]|\\.)*){q}?" for q in "'\""),
            r"#[^\n]*+|\\\n|[\n()\[\]{}]",
        ]
    ),
    re.DOTALL,
)


def is_cell_magic(source: str) -> bool:
    """Then all that follows is the magic's to read."""
    return bool(_CELL_MAGIC.match(source))


def translate(source: str) -> tuple[str, list[int]]:
    """Return Python, and the numbers of the lines that were replaced. Lines must end in LF."""
    if found := _CELL_MAGIC.match(source):
        number = source.count("\n", 0, found.start(1)) + 1
        body = source[found.end() :]
        arguments = found[1], found[2].strip(), body
        return "\n" * (number - 1) + f"{HELPER}.cell{arguments!r}", [number]
    if found := _AUTOMAGIC.fullmatch(source):
        source = f"{source[: found.start(1)]}%{found[1]}"

    pieces = []
    replaced = []
    position = 0
    number = 1
    while position < len(source):
        if magic := _line_magic(source, position):
            piece, end = magic
            replaced.append(number)
            pieces.append(piece + "\n" * source.count("\n", position, end))
        else:
            end = _end_of_statement(source, position)
            pieces.append(source[position:end])
        number += source.count("\n", position, end)
        position = end
    return "".join(pieces), replaced


def _line_magic(source: str, start: int) -> tuple[str, int] | None:
    if found := _HELP.match(source, start):
        name = "pinfo2" if len(found[2] + found[4]) > 1 else "pinfo"
        return f"{found[1]}{HELPER}.line{(name, found[3])!r}", found.end() + 1
    found = _ESCAPED.match(source, start)
    if not found or any((found["target"] or "").count(quote) % 2 for quote in "'\""):
        return None
    escape = found["escape"]
    rest = found["rest"].replace("\\\n", " ").strip()
    if escape[0] == "!":
        name = "sx" if found["target"] or escape == "!!" else "system"
    else:
        name, rest = [*(escape[1:] + rest).split(None, 1), ""][:2]
    return f"{found['lead']}{HELPER}.line{(name, rest)!r}", found.end() + 1


def _end_of_statement(source: str, position: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, position):
        if token[0] == "\n" and not depth:
            return token.end()
        depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
    return len(source)
