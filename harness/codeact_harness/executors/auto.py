"""The default: the container where it is ready, and Pyodide elsewhere."""

import functools
import threading
from collections.abc import Sequence

from codeact_harness.executors.base import Executor, Guest, Progress, to_stderr
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy

_say_once = functools.cache(to_stderr)


class Auto(Executor):
    """Chooses on first use and then holds to it, so that a run never changes executor midway."""

    def __init__(self) -> None:
        self._choice: Executor | None = None

    def __repr__(self) -> str:
        return "Auto()"

    def build(self, progress: Progress = to_stderr) -> str:
        return self.resolve().build(progress)

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        return self.resolve().start(policy, grants, identity)

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        return self.resolve().describe(policy, grants)

    def candidates(self) -> list[Executor]:
        return [Container(), Pyodide()]

    def with_deno(self, program: str) -> Executor:
        return Pyodide(deno=program)

    def resolve(self) -> Executor:
        if self._choice:  # The I/O loop asks too, and must not wait for another's choice.
            return self._choice
        with _choosing:
            if self._choice is None:
                if obstacle := Container().obstacle():
                    _say_once(f"using Pyodide, since {obstacle}")
                self._choice = Pyodide() if obstacle else Container()
            return self._choice


_choosing = threading.Lock()
