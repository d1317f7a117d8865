"""Patterns for paths, as in a .gitignore file. A guest has no library for them."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_NOTHING = "(?!)"
_ANY_NAME = r"(?s:.*)\Z"
# A set in brackets, an escaped character or any other. A "]" that comes first is a member.
_TOKEN = re.compile(r"\[[!^]?+\]?+(?>(?:\[:\w*:\]|\\.|[^]\\])*)\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class _Rule(NamedTuple):
    parts: list[re.Pattern[str] | None]
    """One for each name, from the last to the first. None stands for any number of names."""
    only_folders: bool
    is_exception: bool
    names_git: bool


class Patterns:
    """The last one that matches decides. Nothing below an excluded folder may be asked about."""

    def __init__(self, lines: tuple[str, ...], flags: int = 0) -> None:
        self._rules = [rule for line in lines if (rule := _parse(line, flags))][::-1]
        # Most paths are ruled out by their own name and their folder's.
        names: tuple[list[str], list[str]] = ["(?!)"], ["(?!)"]
        for own, folders, *_ in ([*rule.parts, None] for rule in self._rules):
            by_folder = folders if own and own.pattern == _ANY_NAME else None
            part = by_folder or own
            names[bool(by_folder)].append(part.pattern if part else "")
        self._may_match = [re.compile("|".join(some), flags).match for some in names]

    def exclude(self, path: str, *, is_folder: bool) -> bool:
        """`path` is relative to the folder that the patterns are for."""
        if not (self._rules and path):
            return False
        names = path.split("/")[::-1]
        if not any(matches(name) for matches, name in zip(self._may_match, names, strict=False)):
            return False
        is_gits = ".git" in names[1:]  # a branch may be called "build"
        for rule in self._rules:
            applies = (is_folder or not rule.only_folders) and (rule.names_git or not is_gits)
            if applies and _matches(rule.parts, names):
                return not rule.is_exception
        return False


compile_patterns = functools.lru_cache(16)(Patterns)


def _parse(line: str, flags: int) -> _Rule | None:
    line = re.sub(r"(?<!\\)\s+$", "", line)
    text = line.removeprefix("!")
    if line.startswith("#") or not text.strip("/"):
        return None
    names = [name for name in text.split("/") if name]
    if "/" not in text.rstrip("/"):
        names.insert(0, "**")
    if names[-1] == "**":
        names.append("*")
    parts = [None if name == "**" else re.compile(_translate(name), flags) for name in names]
    return _Rule(parts[::-1], text.endswith("/"), line.startswith("!"), ".git" in names)


def _translate(name: str) -> str:
    """As git reads a pattern, which fnmatch does not."""
    runs = [""]  # what stands between the stars
    for token in _TOKEN.findall(name):
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _one_character(token)
    if len(runs) == 1:
        return rf"(?s:{runs[0]})\Z"
    first, *middle, last = runs
    # The earliest place is as good as any, and not trying the others keeps this linear.
    found_in_turn = "".join(f"(?>.*?{run})" for run in middle if run)
    return rf"(?s:{first}{found_in_turn}.*{last})\Z"


def _one_character(token: str) -> str:
    if token == "?":
        return "."
    if token in ("[", "\\"):  # it is unfinished
        return _NOTHING
    if not token.startswith("["):
        return re.escape(token[-1])
    is_negated = token[1] in "!^"
    members = ""
    for class_name, low, high in _MEMBER.findall(token[2:-1] if is_negated else token[1:-1]):
        if low:
            members += f"{re.escape(low)}-{re.escape(max(low, high))}"
        elif class_name in _CLASSES:
            members += _CLASSES[class_name]
        else:
            return _NOTHING
    return f"[^{members}]" if is_negated else f"[{members}]"


def _matches(parts: Sequence[re.Pattern[str] | None], names: Sequence[str]) -> bool:
    places = {0}
    for part in parts:
        if part is None:
            places = set(range(min(places), len(names) + 1))
        elif not (places := {at + 1 for at in places if at < len(names) and part.match(names[at])}):
            return False
    return len(names) in places
