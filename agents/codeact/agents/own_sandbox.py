"""The sandbox of a run that is not part of a conversation."""

import contextlib
from collections.abc import Callable

from codeact.runtime.run_sandbox import RunSandbox
from codeact_harness.common import CancelScope
from codeact_harness.results import StepResult
from codeact_harness.sandbox import Environment, Inputs, OnBytes, SandboxCore
from codeact_harness.tools import Toolbox


class OwnSandbox(RunSandbox):
    """Its guest starts while the model thinks, and ends without holding up the answer.

    `owned` closes it. `before_close` sees each sandbox of a run that was not cut short.
    """

    def __init__(
        self,
        make_core: Callable[[], SandboxCore],
        owned: contextlib.ExitStack,
        before_close: Callable[[SandboxCore], None],
        *,
        is_new_for_each_step: bool,
    ) -> None:
        self._make_core = make_core
        self._owned = owned
        self._before_close = before_close
        self._is_new_for_each_step = is_new_for_each_step
        self._is_used_up = False
        self._open()

    async def get_ready(self, scope: CancelScope) -> tuple[Environment, list[str]]:
        environment, self.started = await self.core.start_and_describe(scope)
        return environment, []

    def use_inputs(self, inputs: Inputs) -> None:
        """Each core is made with them."""

    async def run_step(
        self, code: str, scope: CancelScope, on_bytes: OnBytes | None, toolbox: Toolbox
    ) -> StepResult | None:
        if self._is_used_up:
            self._replace()
        result = await super().run_step(code, scope, on_bytes, toolbox)
        if result and self._is_new_for_each_step:
            self._is_used_up = True
            if not (scope.cancelled or result.answer):  # An answer's files may yet be wanted.
                self._replace()
        return result

    def _open(self) -> None:
        core = self._make_core()

        def look_unless_interrupted(_: object, error: BaseException | None, __: object) -> None:
            if error is None or isinstance(error, Exception):
                self._before_close(core)

        self.core = core
        self._owned.callback(core.close_in_background)
        self._owned.push(look_unless_interrupted)

    def _replace(self) -> None:
        self._owned.close()
        self.core.work.inputs.roll_back()
        self._open()
        self._is_used_up = False
        self.started = self.core.start_in_background()
