"""The sandbox of one run, or one for each of its steps."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from codeact.events import Output
from codeact.runtime.run_log import RunLog
from codeact_harness.common.threads import before_exit, in_thread
from codeact_harness.errors import SandboxClosedError
from codeact_harness.results import StepResult
from codeact_harness.sandbox.sandbox import Sandbox
from codeact_harness.sandbox.step import OnOutput
from codeact_harness.session.environment import Environment


class Guests:
    """A guest starts while the model thinks, and ends without holding up the answer."""

    def __init__(self, make: Callable[[], Sandbox], log: RunLog, *, keeps_state: bool) -> None:
        self._make = make
        self._keeps_state = keeps_state
        self._lock = threading.Lock()
        self._closed = False
        self._on_output: OnOutput | None = None
        if log.has_listeners:
            self._on_output = lambda stream, text: log.emit(Output(stream=stream, text=text))
        self._begin()

    def run(self, code: str, variables: Mapping[str, Any] | None) -> StepResult:
        self.check()
        return self._after(self._sandbox.run(code, variables, on_output=self._on_output))

    async def arun(self, code: str, variables: Mapping[str, Any] | None) -> StepResult:
        await asyncio.wrap_future(self.started)
        return self._after(await self._sandbox.arun(code, variables, on_output=self._on_output))

    def interrupt(self) -> None:
        self._sandbox.interrupt()

    def check(self) -> None:
        """Raise if the guest could not start, so that no answer hides a broken set-up."""
        self.started.result()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                before_exit(self._sandbox.close)

    def _after(self, result: StepResult) -> StepResult:
        if not self._keeps_state:
            with self._lock:
                if self._closed:
                    raise SandboxClosedError("The run was cancelled.")
                before_exit(self._sandbox.close)
                # After an answer there is rarely another step, so that one starts on first use.
                self._begin(start=result.answer is None)
        return result

    def _begin(self, *, start: bool = True) -> None:
        self._sandbox = sandbox = self._make()
        if start:
            self.started: Future[Environment] = in_thread(lambda: sandbox.environment)
