"""Patterns for paths, as in a .gitignore file. A guest has no library for them."""

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_ANY_NAME = fnmatch.translate("*")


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
            names[bool(by_folder)].append(part.pattern if (part := by_folder or own) else "")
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
    """fnmatch has no backslash, and no [^...]."""
    plain = re.sub(r"\\([*?[])|\\(.)", lambda m: m[2] or f"[{m[1]}]", name.replace("[^", "[!"))
    return fnmatch.translate(plain)


def _matches(parts: Sequence[re.Pattern[str] | None], names: Sequence[str]) -> bool:
    places = {0}
    for part in parts:
        if part is None:
            places = set(range(min(places), len(names) + 1))
        elif not (places := {at + 1 for at in places if at < len(names) and part.match(names[at])}):
            return False
    return len(names) in places
