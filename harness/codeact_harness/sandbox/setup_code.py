"""Runs an agent's `setup` in each guest that lacks what it defines."""

import contextlib
import hashlib
import re
import symtable
from collections.abc import Collection, Iterator

from codeact_harness.common import CancelScope, printable
from codeact_harness.errors import CodeActError, ConfigError
from codeact_harness.results import StepResult
from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto.preview import shorten

_IN_GUEST = '__import__("codeact_guest.kernel.setup_code", fromlist=["_"]).{}(globals(), *{!a})'
_MAX_SHOWN = 4000


class SetupCode:
    """It serves one run. The guest knows whether the code has run there, and is asked in doubt.

    Args:
        inputs: The names of all the agent's inputs.
        given: Those to which this run gives a value. If the code reads one, it runs afresh.
    """

    def __init__(
        self, code: str, toolbox: Toolbox, inputs: Collection[str], given: Collection[str]
    ) -> None:
        self.definitions: dict[str, str] = {}
        """For each name, a stub. They are a guest's words."""
        self.has_run = False
        self._code = code
        self._digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()
        self._toolbox = toolbox
        self._inputs = list(inputs)
        self._is_outdated = not _names_read_by(code).isdisjoint(given)
        self._ready_state: object = None

    async def make_sure(self, core: SandboxCore, scope: CancelScope) -> None:
        """Raise ConfigError if it fails, and what `scope` raises if that stops first."""
        if self._ready_state == _state_of(core):
            return

        async def run(code: str) -> StepResult:
            result = await core.steps.run_unseen(code, scope, self._toolbox)
            scope.check()
            if result.status != "ok" or result.answer:
                raise _failure(result)
            return result

        afresh = self._is_outdated
        try:
            stubs = (await run(_call("begin", self._digest, self._inputs, afresh))).value
            if stubs is None:
                await run(self._code)
                stubs = (await run(_call("end", self._digest, afresh))).value
                self.has_run = True
        except BaseException:
            await self._take_back(core)
            raise
        with contextlib.suppress(TypeError, ValueError):  # A guest can answer anything.
            self.definitions = {str(name): printable(str(stub)) for name, stub in stubs}
        self._is_outdated = False
        self._ready_state = _state_of(core) if core.lifecycle.current else None

    async def _take_back(self, core: SandboxCore) -> None:
        """A sandbox that can park outlives this run, and would save what is half done."""
        if core.max_idle and core.status == "running":
            with contextlib.suppress(CodeActError):
                await core.steps.run_unseen(_call("take_back"), CancelScope(), self._toolbox)


def _state_of(core: SandboxCore) -> object:
    """It differs whenever variables may have been lost."""
    return core.lifecycle.current, core.work.deaths


def _call(function: str, *arguments: object) -> str:
    return _IN_GUEST.format(function, arguments)


def _names_read_by(code: str) -> set[str]:
    def read_in(table: symtable.SymbolTable) -> Iterator[str]:
        for symbol in table.get_symbols():
            if symbol.is_referenced() and symbol.is_global():
                yield symbol.get_name()
        for inner in table.get_children():
            yield from read_in(inner)

    try:
        return set(read_in(symtable.symtable(code, "setup", "exec")))
    except (SyntaxError, ValueError):  # It may have a notebook's magics.
        return set(re.findall(r"\w+", code))


def _failure(result: StepResult) -> ConfigError:
    error = result.error
    if error is None:
        return ConfigError("setup may not call final_answer. Remove that call.")
    parts = [result.stderr, error.traceback or f"{error.type}: {error.message}", *result.notes]
    details = shorten("\n".join(part.strip() for part in parts if part), _MAX_SHOWN)
    return ConfigError(
        printable(f"The agent's setup failed. Correct it, or grant what it needs.\n{details}")
    )
