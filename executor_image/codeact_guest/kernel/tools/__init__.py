"""The tools as a step sees them: by name, with help, and awaitable."""

import builtins
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from codeact_guest.kernel.calls import Calls
from codeact_guest.kernel.notebook import cell
from codeact_proto.v1.plain import ToolStub

if TYPE_CHECKING:
    from codeact_guest.kernel.tools.fan_out import FanOut

HELPER = "__codeact_tools__"
# Code with none of these awaits nothing, and need not be looked through.
_SIGNS = ("await", "asyncio", "gather", "create_task", "run_until_complete")


class Tools:
    """Keeps the stubs in the namespace, and leaves alone whatever steps have put in their place."""

    def __init__(self, calls: Calls, namespace: dict[str, Any]) -> None:
        self.stubs: dict[str, Any] = {}
        self.has_final_answer = True
        self._ours: dict[str, Any] = {}
        self._calls = calls
        self._namespace = namespace

    def grant(self, tools: Sequence[ToolStub]) -> None:
        self._calls.grant(tools)
        vars(builtins)[HELPER] = self
        theirs, ours = ([one for one in tools if one.is_builtin is kind] for kind in (False, True))
        self.stubs = self._replace(self.stubs, theirs, self._namespace)
        self._ours = self._replace(self._ours, ours, vars(builtins))

    def adapt(self, module: Any, source: str) -> None:
        if self._calls.stubs and any(sign in source for sign in _SIGNS):
            from codeact_guest.kernel.tools.awaited import mark_awaited_calls

            mark_awaited_calls(module, self._namespace, HELPER)

    def __call__(self, method: str, *arguments: Any) -> Any:
        return getattr(self.fan_out, method)(*arguments)

    def start_over(self) -> None:
        vars(self).pop("fan_out", None)

    @functools.cached_property
    def fan_out(self) -> "FanOut":
        from codeact_guest.kernel.tools.fan_out import FanOut

        return FanOut(self._calls)

    def _replace(
        self, before: dict[str, Any], tools: Sequence[ToolStub], names: dict[str, Any]
    ) -> dict[str, Any]:
        stubs: dict[str, Any] = {}
        for tool in tools:
            name = cell.identifier(tool.name)
            if tool.answers:
                stubs[name] = before.get(name) or self._calls.final_answer
            else:
                stubs[name] = before.get(name) or self._calls.stub(tool.name)
                stubs[name].__doc__ = tool.doc
                stubs[name].__wrapped__ = _Declared(tool.signature)
        for name in before.keys() - stubs.keys():
            if names.get(name) is before[name]:
                del names[name]
        names.update({name: stubs[name] for name in stubs.keys() - before.keys()})
        return stubs


class _Declared:
    """`inspect` finds a stub's signature here. Making a thousand ahead would slow the start."""

    def __init__(self, text: str) -> None:
        self._text = text

    @functools.cached_property
    def __signature__(self) -> Any:
        from codeact_guest.kernel.tools.signatures import parse

        return parse(self._text)

    def __call__(self) -> None:
        """Only what is callable is asked for its signature."""
