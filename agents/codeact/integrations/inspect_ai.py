"""The sandbox type "codeact" for Inspect, which finds this module by its entry point."""

import os
from collections.abc import Sequence
from typing import Any, Literal

import pydantic

from codeact.integrations.programs import exit_code, max_output, with_notes
from codeact_harness.common import format_size, off_loop
from codeact_harness.errors import (
    ConfigError,
    GuestFileTooLargeError,
    require,
)
from codeact_harness.executors import BY_NAME, Executor
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Sandbox

_theirs = require("inspect_ai.util", extra="inspect")
_SandboxEnvironment: Any = _theirs.SandboxEnvironment

# Unless the policy sets them. A task has limits of its own, and commands with no timeout.
_DEFAULTS = {"timeout": "10m", "lifetime": "24h"}


class InspectConfig(pydantic.BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """For Inspect's `SandboxEnvironmentSpec("codeact", ...)`.

    Inspect writes it to its logs, so credentials and `env` must come from a policy file.

    Args:
        policy: A `Policy`, or the path of a policy file.
        executor: "container", "bubblewrap" or "kubernetes".
        image: As for `Container`.
        packages: As for `Container`.
        system_packages: As for `Container`.
        runtime: As for `Container`.
    """

    policy: Policy | str | None = None
    executor: Literal["container", "bubblewrap", "kubernetes"] = "container"
    image: str | None = None
    packages: tuple[str, ...] = ()
    system_packages: tuple[str, ...] = ()
    runtime: str | None = None

    @pydantic.field_validator("policy")
    @classmethod
    def _has_no_secret(cls, policy: Policy | str | None) -> Policy | str | None:
        if isinstance(policy, Policy) and (policy.credentials or policy.env):
            raise ValueError("Inspect would log it. Put credentials and env in a policy file.")
        return policy

    @pydantic.field_serializer("policy")
    def _as_given(self, policy: Policy | str | None) -> Any:
        if isinstance(policy, Policy):
            return policy.model_dump(mode="json", exclude_unset=True)
        return policy

    def make_executor(self) -> Executor:
        given = self.model_dump(exclude={"policy", "executor"}, exclude_defaults=True)
        if self.executor == "kubernetes":
            if self.packages or self.system_packages:
                raise ConfigError("A pod gets its packages from `image`. Build one that has them.")
            given = {name.replace("runtime", "runtime_class"): given[name] for name in given}
        if self.executor == "bubblewrap" and (others := given.keys() - {"packages"}):
            raise ConfigError(f"bubblewrap has no `{min(others)}`. Drop it, or use the container.")
        return BY_NAME[self.executor](**given)

    def make_policy(self) -> Policy:
        policy = (
            Policy.load(self.policy) if isinstance(self.policy, str) else self.policy or Policy()
        )
        unset = _DEFAULTS.keys() - policy.model_fields_set
        return policy.model_copy(update={name: _DEFAULTS[name] for name in unset})


def _read(config: object) -> InspectConfig:
    if config is None or isinstance(config, str):
        return InspectConfig(policy=config)
    if not isinstance(config, InspectConfig):
        raise ConfigError("Give a policy file's path, or InspectConfig(policy=Policy(...)).")
    return config


@_theirs.sandboxenv(name="codeact")
class InspectSandbox(_SandboxEnvironment):  # type: ignore[misc]
    """One for each sample. Once its guest is lost, each call raises."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["codeact.toml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> InspectConfig:
        return InspectConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(cls, task_name: str, config: object) -> None:
        _read(config).make_policy()
        await off_loop(_read(config).make_executor().build)

    @classmethod
    async def sample_init(cls, task_name: str, config: object, metadata: object) -> dict[str, Any]:
        sandbox = Sandbox(_read(config).make_executor(), policy=_read(config).make_policy())
        return {"default": cls(await sandbox.__aenter__())}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: object, environments: dict[str, Any], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await off_loop(environment.as_type(cls).sandbox.close)

    async def exec(
        self,
        cmd: Sequence[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> Any:
        self._check(user)
        limit = max_output(self.sandbox, _theirs.SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        try:
            done = await self.sandbox.aexec(
                cmd, stdin=input, cwd=cwd, env=env, timeout=timeout or None, max_output=limit
            )
        except ConfigError as error:  # such as a command that a model made too long
            return _theirs.ExecResult(False, 126, "", str(error))
        if done.guest_lost:
            raise _theirs.SandboxUnavailableError(" ".join(done.notes))
        stderr = with_notes(done.stderr, done.notes)
        if done.status == "timeout":
            raise _theirs.SandboxTimeoutError(done.notes[0], done.stdout + stderr, reason="command")
        if done.errno == "EACCES":
            raise PermissionError(done.stderr.strip())
        if done.truncated:
            raise _theirs.OutputLimitExceededError(format_size(limit), done.stdout + stderr)
        return _theirs.ExecResult(done.status == "ok", exit_code(done), done.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        self._check(user)
        await self.sandbox.aput(file, contents.encode() if isinstance(contents, str) else contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        self._check(user)
        wanted = _theirs.SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        limit = min(wanted, self.sandbox.policy.max_transfer)
        try:
            data = await self.sandbox.aget(file, max_size=limit)
        except GuestFileTooLargeError:
            raise _theirs.OutputLimitExceededError(format_size(limit), None) from None
        return (data or b"").decode() if text else data

    def _check(self, user: str | None) -> None:
        if user is not None:
            raise _theirs.SandboxUserUnsupportedError(
                f"A codeact sandbox has one user, which is not root. Drop user={user!r:.60}."
            )
        if self.sandbox.status != "running":
            raise _theirs.SandboxUnavailableError("The sandbox's guest has ended.")
