"""The names that an agent's step assigns. None may be a tool's, and its model is told the rest."""

import dis
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from codeact_proto import MAX_ASSIGNED
from codeact_proto.preview import preview

_SHORT = 100


class Assignments:
    def __init__(self, namespace: dict[str, Any], tools: Mapping[str, Any]) -> None:
        self._namespace = namespace
        # A variable that already has a tool's name is the user's, from a restored conversation.
        self._tools = {name: tool for name, tool in tools.items() if namespace.get(name) is tool}
        # The id of each name's value before the step. A reference would keep that value alive.
        self._names: dict[str, int] = {}

    def check(self, parts: Iterable[CodeType]) -> None:
        """Refuse code that would replace a tool, since it would go on with made-up data."""
        names = list(dict.fromkeys(name for part in parts for name in _assigned_by(part)))
        replaced = ", ".join(name for name in names if name in self._tools)
        if replaced:
            raise NameError(
                f"nothing ran, since this code would replace {replaced}. What you were given is "
                "already defined and works. Call it, and do not define, import or assign its name."
            )
        self._names = {name: id(self._namespace.get(name)) for name in names}

    def check_answer(self) -> None:
        """For a cell magic, `exec` or `import *`, which `check` cannot see into."""
        replaced = ", ".join(self._replaced())
        if replaced:
            raise NameError(f"there is no answer, since this code has replaced {replaced}.")

    def restore_tools(self) -> None:
        for name in self._replaced():
            self._namespace[name] = self._tools[name]
            print(f"This step replaced {name}. The real one is back.", file=sys.stderr)

    def forget_unreached(self) -> None:
        """After a failure, a variable with its old value may never have been assigned."""
        now = self._namespace
        self._names = {name: old for name, old in self._names.items() if id(now.get(name)) != old}

    def _replaced(self) -> list[str]:
        return [name for name, tool in self._tools.items() if self._namespace.get(name) is not tool]

    def describe(self) -> list[str]:
        """The last few, as a rule the results. No code of the step's own runs for this."""
        values = {name: self._namespace[name] for name in self._names if name in self._namespace}
        lines = [
            describe_variable(name[:_SHORT], value)
            for name, value in values.items()
            if type(value) is not ModuleType
        ]
        return lines[-MAX_ASSIGNED:]


def _assigned_by(code: CodeType, *, is_top_level: bool = True) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        is_global = instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        is_local = instruction.opname in ("STORE_NAME", "DELETE_NAME")
        if is_global or (is_local and is_top_level):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _assigned_by(constant, is_top_level=False)


def describe_variable(name: str, value: Any) -> str:
    return f"{name} = {preview(value, _SHORT, _represent)}"


def _represent(value: Any) -> str:
    """`preview` opens containers itself, so only an empty one comes here."""
    numpy = sys.modules.get("numpy")
    if issubclass(type(value), getattr(numpy, "number", ())):  # such as a column's sum
        value = value.item()
    kind = type(value)
    if value is None or kind in (bool, int, float, list, tuple, set, dict):
        return repr(value)
    return f"<{kind.__name__}>"
