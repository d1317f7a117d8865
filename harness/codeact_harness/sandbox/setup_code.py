"""Runs an agent's `setup` in each guest that lacks what it defines."""

import hashlib

from codeact_harness.common import CancelScope, printable
from codeact_harness.errors import ConfigError
from codeact_harness.results import StepResult
from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.tools.toolbox import Toolbox
from codeact_proto.preview import shorten

_IN_GUEST = '__import__("codeact_guest.kernel.setup_code", fromlist=["_"]).{}(globals(), "{}")'
_MAX_SHOWN = 4000


class SetupCode:
    """It serves one run. The guest knows whether the code has run there, and is asked in doubt."""

    def __init__(self, code: str, toolbox: Toolbox) -> None:
        self.definitions: dict[str, str] = {}
        """For each name, a stub. They are a guest's words."""
        self._code = code
        self._digest = hashlib.sha256(code.encode(errors="replace")).hexdigest()
        self._toolbox = toolbox
        self._ready_guest: object = None

    async def make_sure(self, core: SandboxCore, scope: CancelScope) -> None:
        """Raise ConfigError if it fails, and what `scope` raises if that stops first."""
        if self._ready_guest and self._ready_guest is core.lifecycle.current:
            return

        async def run(code: str) -> StepResult:
            result = await core.steps.run_unseen(code, scope, self._toolbox)
            scope.check()
            if result.status != "ok" or result.answer:
                raise _failure(result)
            return result

        found = (await run(_IN_GUEST.format("begin", self._digest))).value
        if found is None:
            await run(self._code)
            found = (await run(_IN_GUEST.format("end", self._digest))).value
        if isinstance(found, dict):
            self.definitions = {str(name): printable(str(stub)) for name, stub in found.items()}
        self._ready_guest = core.lifecycle.current

    def note_result(self, result: StepResult) -> None:
        """Of any later step."""
        if result.state != "kept":
            self._ready_guest = None


def _failure(result: StepResult) -> ConfigError:
    error = result.error
    if error is None:
        return ConfigError("setup may not call final_answer. Remove that call.")
    parts = [result.stderr, error.traceback or f"{error.type}: {error.message}", *result.notes]
    details = shorten("\n".join(part.strip() for part in parts if part), _MAX_SHOWN)
    return ConfigError(
        printable(f"The agent's setup failed. Correct it, or grant what it needs.\n{details}")
    )
