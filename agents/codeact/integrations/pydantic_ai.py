"""A sandbox as the workspace of a pydantic-ai agent, which derives its file tools from `run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from codeact.integrations.programs import capped, checked, exit_code, max_output, with_notes
from codeact_harness.common import format_size
from codeact_harness.errors import SandboxClosedError, require
from codeact_harness.policy import checked_seconds, guest_path
from codeact_harness.results import ExecResult
from codeact_harness.sandbox import Sandbox


class PydanticAIWorkspace:
    """Runs pydantic-ai's commands and file tools. Pass it as `agent.run(workspace=...)`.

    Once the guest is lost, each call raises, since the agent must not go on in an empty one.

    Args:
        sandbox: Where they run. It stays yours to close.
        working_dir: A folder that exists in the guest.
    """

    def __init__(self, sandbox: Sandbox, *, working_dir: str = ".") -> None:
        self._theirs = require("pydantic_ai.workspaces", extra="pydantic-ai")
        self.sandbox = checked(sandbox, "PydanticAIWorkspace")
        self._folder = guest_path(working_dir, self.sandbox.policy.home)
        self._working_dir = ""
        self._loss = ""

    @property
    def ref(self) -> Any:
        """The same for every workspace of one sandbox, once that has started."""
        if self.sandbox.status in ("empty", "starting") and not self._loss:
            return None
        return self._theirs.WorkspaceRef(provider="codeact", id=self.sandbox.id)

    async def working_dir(self) -> str:
        if not self._working_dir or self._loss or self.sandbox.closed:
            self._working_dir = await self.realpath(self._folder)
        return self._working_dir

    async def realpath(self, path: str) -> str:
        done = await self._exec(["realpath", "-m", "-z", "--", path], cwd="/")
        if done.status != "ok":
            raise OSError(with_notes(done.stderr, done.notes))
        return done.stdout_bytes.removesuffix(b"\0").decode(errors="surrogateescape")

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        if isinstance(command, str) != shell:
            raise TypeError("Give a str with shell=True, or a list without it.")
        timeout = capped(self.sandbox, checked_seconds("timeout", timeout))
        limit = max_output(self.sandbox)
        done = await self._exec(
            command, cwd=self._folder, env=env, timeout=timeout, max_output=limit
        )
        streams = {"stdout": done.stdout, "stderr": with_notes(done.stderr, done.notes)}
        if done.status == "timeout":
            raise self._theirs.WorkspaceTimeoutError(done.notes[0], **streams)
        if done.truncated:
            why = f"It printed more than max_output ({format_size(limit)}). Send that to a file."
            raise self._theirs.WorkspaceOutputLimitError(why, limit=limit, **streams)
        return self._theirs.CommandResult(exit_code=exit_code(done), **streams)

    async def _exec(self, command: str | Sequence[str], **options: Any) -> ExecResult:
        try:
            if not self._loss:
                done = await self.sandbox.aexec(command, **options)
                if not done.guest_lost:
                    return done
                self._loss = " ".join(done.notes)
        except SandboxClosedError as error:
            self._loss = str(error)
        raise self._theirs.WorkspaceUnavailableError(self._loss)
