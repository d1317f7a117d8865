"""The bubblewrap executor: each guest is a fork of a warm parent, with no daemon and no image."""

from __future__ import annotations

import copy
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from codeact_harness.errors import ConfigError, ExecutorError
from codeact_harness.executors.base import Executor, Guest, Progress, check_modules, to_stderr
from codeact_harness.executors.build.pip_settings import check_requirements
from codeact_harness.executors.linux import rules
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy

if TYPE_CHECKING:
    from codeact_harness.executors.bubblewrap.packages import Packages
    from codeact_harness.executors.bubblewrap.plan import Plan
    from codeact_harness.executors.bubblewrap.view import View

_NAME = r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"
_DISTRIBUTION = rf"{_NAME}(\[{_NAME}(, ?{_NAME})*\])?"


@dataclass(frozen=True, kw_only=True)
class Bubblewrap(Executor):
    """Runs each sandbox in Linux namespaces of its own, on this machine's Python.

        CodeAct(executor=Bubblewrap(preload=["pandas"]))

    Args:
        packages: pip requirements to install for guests, from wheels only, in place of your
            environment's packages. `[]` is the standard library alone, with pip and tzdata.
        host_packages: More of your environment's distributions, with their dependencies. "all"
            shows every one, your own application too.
        preload: Modules that are imported once, so that a step's own `import` costs nothing. Guests
            get their distributions too.
    """

    packages: Sequence[str] | None = None
    host_packages: Sequence[str] | Literal["all"] = ()
    preload: Sequence[str] = ()

    _pools_modules: tuple[str, ...] = field(default=(), init=False, repr=False)
    _tenant: str = field(default="", init=False, repr=False)

    def __post_init__(self) -> None:
        if self.packages is not None:
            object.__setattr__(self, "packages", check_requirements(self.packages))
        object.__setattr__(self, "host_packages", _check_host_packages(self.host_packages))
        object.__setattr__(self, "preload", check_modules(self.preload))
        if self.packages is not None and self.host_packages:
            raise ConfigError("packages takes the place of the host's. Drop it, or host_packages.")

    def with_modules(self, modules: Sequence[str]) -> Executor:
        other = copy.copy(self)
        object.__setattr__(other, "_pools_modules", tuple(modules))
        return other

    def for_tenant(self, name: str) -> Executor:
        other = copy.copy(self)
        object.__setattr__(other, "_tenant", name)
        return other

    def build(self, progress: Progress = to_stderr) -> str:
        """Gather the interpreter and the packages now, and not on first use.

        Args:
            progress: It is called with each line of progress.
        """
        return self._view(progress).runtime

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        plan = replace(self._plan(policy, grants), tenant=self._tenant)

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
            from codeact_harness.executors.bubblewrap import preflight

            preflight.check_system()
            program = preflight.program("bwrap", "bubblewrap")
            said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            return f"{said.strip()}, cgroup v{2 if preflight.has_cgroup_v2() else 1}"

        def packages() -> str:
            from codeact_harness.executors.bubblewrap.packages import describe

            return describe(self._packages(to_stderr))

        return {"bwrap": bwrap, "packages": packages}

    def _packages(self, progress: Progress) -> Packages:
        from codeact_harness.executors.bubblewrap import packages

        if self.packages is not None:
            return packages.from_index(self.packages, progress)
        if self.host_packages == "all":
            return packages.all_of_host()
        modules = (*self.preload, *self._pools_modules)
        return packages.some_of_host(tuple(self.host_packages), modules, progress)

    def _view(self, progress: Progress) -> View:
        from codeact_harness.executors.bubblewrap import preflight, view

        preflight.check_system()
        return view.view_of(self._packages(progress), progress)

    def _plan(self, policy: Policy, grants: Sequence[PathGrant]) -> Plan:
        from codeact_harness.executors.bubblewrap.plan import plan_for

        return plan_for(self._view(to_stderr), policy, grants, self.preload)


def _check_host_packages(names: object) -> Sequence[str]:
    if names in ("all", ["all"], ("all",)):
        return "all"
    if not isinstance(names, list | tuple | set | frozenset):
        raise ConfigError('host_packages must be a list such as ["torch"], or "all".')
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(_DISTRIBUTION, name, re.ASCII)):
            raise ConfigError(
                f'host_packages: {name!r:.60} is not a name. Write one like "torch" or '
                '"polars[excel]", with no version.'
            )
    return tuple(sorted(names))
