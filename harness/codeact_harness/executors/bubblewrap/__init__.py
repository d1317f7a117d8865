"""The bubblewrap executor: each guest is a fork of a warm parent, with no daemon and no image."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Executor, Guest, Progress, check_modules, to_stderr
from codeact_harness.executors.build.pip_settings import check_requirements
from codeact_harness.executors.linux import rules
from codeact_harness.policy import PathGrant, Policy

if TYPE_CHECKING:
    from codeact_harness.executors.bubblewrap.plan import Plan
    from codeact_harness.executors.bubblewrap.python import Python
    from codeact_harness.executors.bubblewrap.view import View


@dataclass(frozen=True, kw_only=True)
class Bubblewrap(Executor):
    """Runs each sandbox in Linux namespaces of its own, on this machine's Python."""

    packages: Sequence[str] | None = None
    """pip requirements, in place of the packages of this Python's environment."""
    preload: Sequence[str] = ()
    """Modules that are imported once, so that each guest starts with them."""

    def __post_init__(self) -> None:
        if self.packages is not None:
            object.__setattr__(self, "packages", check_requirements(self.packages))
        object.__setattr__(self, "preload", check_modules(self.preload))

    def build(self, progress: Progress = to_stderr) -> str:
        return self._view(progress).runtime

    def start(self, policy: Policy, grants: Sequence[PathGrant] = ()) -> Guest:
        plan = self._plan(policy, grants)

        from codeact_harness.executors.bubblewrap.guest import ForkedGuest
        from codeact_harness.executors.bubblewrap.parent import ParentGone

        for _ in range(3):
            try:
                return ForkedGuest(plan, policy, grants)
            except ParentGone:
                continue
        raise ExecutorError("Each parent died before it could fork. Check the machine's memory.")

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        return rules.describe(policy, grants)

    def checks(self) -> dict[str, Callable[[], str]]:
        def bwrap() -> str:
            from codeact_harness.executors.bubblewrap import setups

            setups.check_system()
            program = setups.program("bwrap", "bubblewrap")
            said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            return f"{said.strip()}, cgroup v{2 if setups.has_cgroup_v2() else 1}"

        def packages() -> str:
            from codeact_harness.executors.bubblewrap.python import describe

            return describe(self._python(to_stderr))

        return {"bwrap": bwrap, "packages": packages}

    def _python(self, progress: Progress) -> Python:
        from codeact_harness.executors.bubblewrap import python

        if self.packages is None:
            return python.of_host()
        return python.with_packages(self.packages, progress)

    def _view(self, progress: Progress) -> View:
        from codeact_harness.executors.bubblewrap import setups, view

        setups.check_system()
        return view.view_of(self._python(progress), progress)

    def _plan(self, policy: Policy, grants: Sequence[PathGrant]) -> Plan:
        from codeact_harness.executors.bubblewrap.plan import plan_for

        return plan_for(self._view(to_stderr), policy, grants, self.preload)
