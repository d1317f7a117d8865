"""A sandbox as the backend of a deepagents agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from codeact.integrations.programs import capped, checked, exit_code, max_output, with_notes
from codeact_harness.errors import ConfigError, PolicyError, TransferError, require
from codeact_harness.results import ExecResult
from codeact_harness.sandbox import Sandbox
from codeact_proto import HOME

_protocol = require("deepagents.backends.protocol", extra="deepagents")
_BaseSandbox: Any = require("deepagents.backends.sandbox", extra="deepagents").BaseSandbox
_CompositeBackend: Any = require("deepagents.backends", extra="deepagents").CompositeBackend

_FILE_ERRORS = {
    FileNotFoundError: "file_not_found",
    IsADirectoryError: "is_directory",
    PermissionError: "permission_denied",
    NotADirectoryError: "invalid_path",
    ConfigError: "invalid_path",
}


class _Backend(_BaseSandbox):  # type: ignore[misc]
    """Its file tools parse what their commands print, so the sandbox's notes are kept apart."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._notes: dict[str, None] = {}

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> Any:
        try:
            return self._response(self.sandbox.exec(**self._call(command, timeout)))
        except ConfigError as error:
            return self._refusal(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> Any:
        try:
            return self._response(await self.sandbox.aexec(**self._call(command, timeout)))
        except ConfigError as error:
            return self._refusal(error)

    # The model's own commands come this way, if they pass the composite by.
    def execute_with_offload(self, *args: Any, **kwargs: Any) -> Any:
        result = super().execute_with_offload(*args, **kwargs)
        self.with_notes(result.response)
        return result

    async def aexecute_with_offload(self, *args: Any, **kwargs: Any) -> Any:
        result = await super().aexecute_with_offload(*args, **kwargs)
        self.with_notes(result.response)
        return result

    def with_notes(self, response: Any) -> Any:
        notes = self._notes
        self._notes = {}
        response.output = with_notes(response.output, list(notes))
        return response

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[Any]:
        return [
            _protocol.FileUploadResponse(path, _attempt(self.sandbox.put, path, data)[1])
            for path, data in files
        ]

    def download_files(self, paths: list[str]) -> list[Any]:
        get = self.sandbox.get
        return [_protocol.FileDownloadResponse(path, *_attempt(get, path)) for path in paths]

    def _call(self, command: str, timeout: int | None) -> dict[str, Any]:
        limits = {"timeout": capped(self.sandbox, timeout), "max_output": max_output(self.sandbox)}
        return {"command": f"exec 2>&1; {command}", **limits}

    def _refusal(self, error: ConfigError) -> Any:
        """A command that is too long is the model's to mend, and the policy is not."""
        if isinstance(error, PolicyError):
            raise error
        return _protocol.ExecuteResponse(str(error), 126)

    def _response(self, done: ExecResult) -> Any:
        text = done.stdout + done.stderr
        if done.status in ("ok", "error"):
            self._notes.update(dict.fromkeys(done.notes))
        else:
            text = with_notes(text, done.notes)
        return _protocol.ExecuteResponse(text, exit_code(done), done.truncated)


class DeepAgentsBackend(_CompositeBackend, _protocol.SandboxBackendProtocol):  # type: ignore[misc,name-defined]
    """Runs deepagents' commands and file tools. Pass it as `create_deep_agent(backend=...)`.

    Args:
        sandbox: Where they run. It stays yours to close.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = checked(sandbox, "DeepAgentsBackend")
        # Only a composite can say where long results go, and the root is read-only.
        super().__init__(_Backend(sandbox), {}, artifacts_root=f"{HOME}/deepagents")

    @property
    def id(self) -> str:
        return str(self.default.id)

    def execute(self, command: str, *, timeout: int | None = None) -> Any:
        return self.default.with_notes(self.default.execute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> Any:
        return self.default.with_notes(await self.default.aexecute(command, timeout=timeout))


def _attempt(transfer: Callable[..., Any], path: str, *more: bytes) -> tuple[Any, str | None]:
    if not path.startswith("/"):
        return None, "invalid_path"
    try:
        return transfer(path, *more), None
    except PolicyError:
        raise
    except (TransferError, ConfigError) as error:
        known = (name for kind, name in _FILE_ERRORS.items() if isinstance(error, kind))
        return None, next(known, str(error))
