"""What a run needs from its sandbox, whether that is its own or a conversation's."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from codeact_harness.common import Cancelled, CancelScope, DeadlineExceeded, Promise
from codeact_harness.results import StepResult
from codeact_harness.sandbox import Environment, Inputs, OnBytes, SandboxCore, SetupCode
from codeact_harness.tools import Toolbox


class RunSandbox(ABC):
    core: SandboxCore
    started: Promise[Any] | None = None
    """The start of the guest, which may overlap the first call to the model."""
    setup: SetupCode | None = None
    """That of the run under way."""

    @abstractmethod
    async def get_ready(self, scope: CancelScope) -> tuple[Environment, list[str]]:
        """Return what the guest will offer, and what the model must know of its state."""

    @abstractmethod
    def use_inputs(self, inputs: Inputs) -> None:
        """Have the next step set them."""

    async def run_step(
        self, code: str, scope: CancelScope, on_bytes: OnBytes | None, toolbox: Toolbox
    ) -> StepResult | None:
        """Return None if the scope stops before the step can begin."""
        await self.check_started(scope)
        if self.setup and not scope.stopped:
            with contextlib.suppress(Cancelled, DeadlineExceeded):
                await self.setup.make_sure(self.core, scope)
        if scope.stopped:
            return None
        return await self.core.steps.run(code, None, scope, on_bytes, agents_tools=toolbox)

    async def check_started(self, scope: CancelScope) -> None:
        """Raise why the guest did not start."""
        if self.started and await scope.wait(self.started):
            self.started.result()

    def lacks_inputs(self) -> bool:
        return bool(self.core.work.inputs.missing)

    def saved_variables(self) -> Mapping[str, str]:
        """What each held when the state was last saved."""
        saved = self.core.work.snapshot
        return saved.about.variables if saved else {}
