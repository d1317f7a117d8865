"""The named types of a set of stubs. One that several tools share is written once."""

import ast
import enum
import keyword
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from codeact_harness.common import is_variable_name, printable

_MAX_DEFAULT = 100
_MAX_COMMENT = 300
_MAX_NAME = 60
_MAX_INLINE_CHOICES = 200
_RESERVED = ("Any", "Enum", "Literal", "NamedTuple", "NotRequired", "TypedDict")
# In a definition's text, until it has a name.
_SELF = "\0"


class Field(NamedTuple):
    name: str
    type: str
    default: str = ""
    comment: str = ""


class Definition(NamedTuple):
    text: str
    types: Sequence[str]


class Definitions(dict[str, Definition]):
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._known: dict[Hashable, str] = {}
        self._counts = Counter(_RESERVED)
        self._taken = set(_RESERVED)

    def define(
        self, key: Hashable, title: str, is_own: bool, make: Callable[[], Definition]
    ) -> str:
        """Return its name. Unless the title is its own, any definition like it will do."""
        if key in self._known:  # with no name yet, it has been found inside itself
            self._known[key] = self._known[key] or self._new_name(title)
            return self._known[key]
        self._known[key] = ""
        try:
            text, types = make()
        finally:
            name = self._known.pop(key)
        if name:
            text = re.sub(rf"(?<![\w'\"]){name}(?![\w'\"])", _SELF, text)
        same = (title if is_own else ""), text
        if same not in self._names or any(name in self[one].types for one in types if one in self):
            self._names[same] = name = name or self._new_name(title)
            self[name] = Definition(text.replace(_SELF, name), types)
        self._known[key] = self._names[same]
        return self._known[key]

    def needed_by(self, names: Iterable[str]) -> Iterator[str]:
        """These and what they mention, the nearest first."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            if name in self:
                yield name
                new = [one for one in self[name].types if one not in seen]
                found += new
                seen.update(new)

    def _new_name(self, title: str) -> str:
        words = re.findall(r"[A-Za-z0-9]+", title)
        base = "".join(word[0].upper() + word[1:] for word in words)[:_MAX_NAME]
        name = base = base if base[:1].isalpha() and not keyword.iskeyword(base) else f"Type{base}"
        while name in self._taken:
            self._counts[base] += 1
            name = f"{base}{self._counts[base] + 1}"
        self._taken.add(name)
        return name


@dataclass(frozen=True)
class Mentions:
    """What one annotation brings with it: named types, and notes such as its bounds."""

    definitions: Definitions
    is_result: bool = False
    is_file_argument: bool = False
    types: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def only_notes(self) -> "Mentions":
        return replace(self, types=[])

    def comment(self, description: str) -> str:
        notes = ", ".join(dict.fromkeys(self.notes))
        return f"{description} ({notes})" if description and notes else description or notes

    def record(
        self,
        key: Hashable,
        title: str,
        base: str,
        fields: Callable[[Callable[[], "Mentions"]], Iterable[Field]],
        *,
        is_own: bool = True,
    ) -> str:
        """`fields` is given a function that makes each field's own mentions."""

        def make() -> Definition:
            types: list[str] = []
            found = list(fields(lambda: replace(self, types=types, notes=[])))
            return Definition(_class(base, found), tuple(dict.fromkeys(types)))

        name = self.definitions.define(key, title, is_own, make)
        self.types.append(name)
        return name

    def choices(self, title: str, values: Sequence[Any]) -> str:
        shown = [literal(one, 1000) for one in values if one is not None]
        text = f"Literal[{', '.join(shown)}]" if shown else ""
        if len(text) > _MAX_INLINE_CHOICES:
            alias = Definition(f"{_SELF} = {text}", ())
            text = self.definitions.define(text, title, False, lambda: alias)
            self.types.append(text)
        parts = [text] if text else []
        if len(shown) < len(values):
            parts.append("None")
        return union(parts)


def union(members: Iterable[str]) -> str:
    kept = dict.fromkeys(members)
    if not kept or "Any" in kept:
        return "Any"
    is_optional = "None" in kept or any(one.endswith(" | None") for one in kept)
    rest = dict.fromkeys(one.removesuffix(" | None") for one in kept if one != "None")
    return " | ".join([*rest, "None"] if is_optional else rest)


def literal(value: Any, limit: int = _MAX_DEFAULT) -> str:
    """Three dots for what has no short one."""
    value = value.value if isinstance(value, enum.Enum) else value
    if value is None or type(value) in (bool, int, float, str, bytes, list, tuple, dict, set):
        try:
            text = repr(value)
            if len(text) <= limit:
                ast.literal_eval(text)
                return text
        except (ValueError, SyntaxError, RecursionError):
            pass
    return "..."


def _class(base: str, fields: Sequence[Field]) -> str:
    first = fields[0].name if fields else ""
    access = {"TypedDict": f"x[{first!r}]", "Enum": "x.value"}.get(base, f"x.{first}")
    if base == "TypedDict" and not all(is_variable_name(one.name) for one in fields):
        lines = [_line(f"{one.name!r}: {one.type},", one.comment) for one in fields]
        return "\n".join([f'{_SELF} = TypedDict("{_SELF}", {{  # {access}', *lines, "})"])
    lines = [
        _line(
            one.name
            + (f": {one.type}" if one.type else "")
            + (f" = {one.default}" if one.default else ""),
            one.comment,
        )
        for one in fields
    ]
    head = f"class {_SELF}({base}):" if base else f"class {_SELF}:"
    return "\n".join([f"{head}  # {access}", *lines]) if lines else f"{head} ..."


def _line(code: str, comment: str) -> str:
    comment = printable(" ".join(comment.split()))
    if len(comment) > _MAX_COMMENT:
        comment = f"{comment[: _MAX_COMMENT - 80]} ... {comment[-75:]}"
    return f"    {code}  # {comment}" if comment else f"    {code}"
