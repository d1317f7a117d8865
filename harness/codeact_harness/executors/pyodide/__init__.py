"""The Pyodide executor: CPython compiled to WebAssembly, in a Deno with no permissions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from codeact_harness.common import format_size
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Capabilities, Executor, Guest, Progress, to_stderr
from codeact_harness.executors.build.pip_settings import check_requirements
from codeact_harness.executors.build.source import source_digest
from codeact_harness.executors.linux.layout import check_fit
from codeact_harness.executors.pyodide import command
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy

GAPS = (
    "This is Pyodide, on 32-bit WebAssembly: there are no threads, no subprocesses and no sockets.",
    "HTTP, where it is allowed, works through urllib.request, pyodide.http.pyfetch and requests.",
    "Nothing can be installed.",
)


@dataclass(frozen=True, kw_only=True)
class Pyodide(Executor):
    """Runs each sandbox in WebAssembly, in a new Deno process. It needs no engine and no root.

    Args:
        packages: pip requirements. Each must be pure Python, or have a WebAssembly build.
        deno: The path of a Deno of your own, in place of the one from the deno package.
    """

    packages: Sequence[str] = ()
    deno: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "packages", check_requirements(self.packages))

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(linux=False, mounts=False, checkpoints=False)

    def with_deno(self, program: str) -> Executor:
        return replace(self, deno=program)

    def build(self, progress: Progress = to_stderr) -> str:
        """Fetch Pyodide and the packages now, and not on first use.

        Args:
            progress: It is called with each line of progress.
        """
        return str(self._folders(progress)[1])

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        from codeact_harness.executors.pyodide import install, packages
        from codeact_harness.executors.pyodide.guest import DenoGuest

        runtime, scripts, *wheels = self._folders(to_stderr)
        settings = {
            **install.settings(runtime),
            "archives": [archive for folder in wheels for archive in packages.archives(folder)],
            "disk": policy.disk,
            "digest": source_digest(),
            "outOfMemoryStatus": command.OUT_OF_MEMORY_STATUS,
        }

        deno = shutil.which(self.deno) if self.deno else install.deno()
        if deno is None:
            raise ExecutorError(f"There is no program {self.deno!r}. Correct it, or leave it out.")

        def arguments(stop_file: str) -> list[str]:
            return command.command(
                os.path.abspath(deno),
                scripts / "runner.js",
                [runtime, scripts, *wheels, stop_file],
                policy.memory,
                {**settings, "stopFile": stop_file},
            )

        names = [name for folder in wheels for name in packages.installed(folder)]
        return DenoGuest(arguments, policy, grants, names)

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        command.check(policy)
        check_fit(policy, grants, policy.disk)
        return [
            f"Memory: {format_size(policy.memory)}, files included. The working folder is "
            f"{policy.home}, and all files together may take {format_size(policy.disk)}.",
            *GAPS,
        ]

    def _folders(self, progress: Progress) -> list[Path]:
        from codeact_harness.executors.pyodide import install, packages

        runtime = install.runtime_folder(progress)
        folders = [runtime, install.guest_folder(runtime, progress)]
        if self.packages:
            folders.append(packages.packages_folder(self.packages, runtime, progress))
        return folders
