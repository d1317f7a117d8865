"""Holds a sandbox's guest for its lifetime, and starts a new one after a loss."""

import dataclasses
import os
import threading
import time
from collections.abc import Mapping

from codeact_harness.errors import SandboxClosedError
from codeact_harness.executors.base import Executor
from codeact_harness.policy import Policy
from codeact_harness.results import StepError, StepResult
from codeact_harness.session import Session
from codeact_harness.tools import Tool


@dataclasses.dataclass(frozen=True)
class Environment:
    """What a step finds in the guest."""

    python: str
    packages: tuple[str, ...]
    limits: tuple[str, ...]


class Lease:
    """All but `close` is called with the sandbox's turn held."""

    def __init__(self, executor: Executor, policy: Policy, tools: Mapping[str, Tool]) -> None:
        self.current: Session | None = None
        self.environment: Environment | None = None
        self._executor = executor
        self._policy = policy
        self._tools = tools
        self._process = os.getpid()
        self._lost: Session | None = None
        self._timer: threading.Timer | None = None
        self._expires = 0.0
        self._closed = self._expired = False

    def session(self) -> Session:
        """The current session. It may have ended since the last step, which has yet to be told."""
        self._check_open()
        if self.current is None:
            self._start()
        assert self.current is not None
        return self.current

    def account_for_loss(self, result: StepResult) -> StepResult:
        """Take note that `result` has told the user of the guest's end."""
        if result.state != "lost":
            return result  # it ended after the step; the next one will say so
        self._lost, self.current = self.current, None
        if not self._expired:
            return result
        error = StepError("TimeoutError", self._outlived)
        return dataclasses.replace(result, status="timeout", error=error, notes=())

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # a forked child must leave its parent's guest alone
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for session in (self.current, self._lost):
            if session:
                session.close()

    def _start(self) -> None:
        if self._lost:
            self._lost.close()
        lifetime = self._expires - time.monotonic() if self._timer else self._policy.lifetime
        session = self.current = Session(self._executor.start(self._policy), self._policy)
        try:
            self._check_open()
            ready = session.open(self._tools, max(lifetime, 0))
        except BaseException:
            self.current = None
            session.close()
            self._check_open()
            raise
        limits = tuple(self._executor.describe(self._policy))
        self.environment = Environment(ready.python_version, tuple(ready.packages), limits)
        if self._timer is None:
            self._expires = time.monotonic() + lifetime
            self._timer = threading.Timer(lifetime, self._expire)
            self._timer.daemon = True
            self._timer.start()
        if self._closed:
            self.close()

    def _expire(self) -> None:
        self._expired = True
        self.close()

    @property
    def _outlived(self) -> str:
        return f"the sandbox reached its lifetime of {self._policy.lifetime:g} s"

    def _check_open(self) -> None:
        if self._expired:
            raise SandboxClosedError(
                f"Nothing more can run: {self._outlived}. Make a new one, or raise Policy.lifetime."
            )
        if self._closed:
            raise SandboxClosedError("The sandbox is closed. Make a new one.")
        if os.getpid() != self._process:
            raise SandboxClosedError("The sandbox belongs to another process. Make a new one here.")
