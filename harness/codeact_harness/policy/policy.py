"""What a sandbox may use. The defaults, the bounds and the reference are this one class."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator, Field

from codeact_harness.common import format_size
from codeact_harness.common.user_files import read_table
from codeact_harness.errors import PolicyError, suggest
from codeact_harness.policy.allowlist import Allowlist
from codeact_harness.policy.credentials import check_host
from codeact_harness.policy.fields import (
    GIB,
    KIB,
    MIB,
    Count,
    Credentials,
    Env,
    Exclude,
    FrozenDict,
    Hosts,
    ReadPaths,
    Seconds,
    Size,
    WritePaths,
    no_bool,
    within,
)
from codeact_harness.policy.file import FORMAT_VERSION, policy_fields
from codeact_harness.policy.paths import check_apart

MAX_TOOL_CONCURRENCY = 1024

_MAX_PROBLEMS = 5
_MAX_PROBLEM = 1000


class Policy(pydantic.BaseModel):
    """Limits and permissions for one sandbox.

    Sizes are bytes or text such as "512m". Durations are seconds or text such as "30s".
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    timeout: Seconds = 30
    """Wall-clock time for a program or a step, with its tools' time but not that of approvals."""

    lifetime: Seconds = 3600
    """Wall-clock time for the whole sandbox."""

    # Two interpreters and gRPC need about half of the lower bound before any step runs.
    memory: Annotated[Size, within(48 * MIB, 4096 * GIB, format_size)] = 512 * MIB
    """There is no swap, and scratch files count."""

    cpus: Annotated[float, BeforeValidator(no_bool), within(0.01, 1024)] = 1
    """Processor time, in cores."""

    # gRPC's threads count, and it starts more of them on a larger machine.
    processes: Annotated[Count, within(32, 4_000_000)] = 128
    """Processes and threads together."""

    disk: Annotated[Size, within(MIB, 4096 * GIB, format_size)] = 256 * MIB
    """All scratch space together."""

    max_output: Annotated[Size, within(16, GIB, format_size)] = 64 * KIB
    """Kept per stream per step or program: the head and the tail."""

    max_transfer: Annotated[Size, within(KIB, 4096 * GIB, format_size)] = 256 * MIB
    """One value or file, either way."""

    max_tool_calls: Annotated[Count, within(0, 10**9)] = 10_000
    """Per step. Zero allows none."""

    # Each takes a thread on the host.
    max_tool_concurrency: Annotated[Count, within(1, MAX_TOOL_CONCURRENCY)] = 8
    """A step's tool calls at once. A tool's higher `max_concurrency` wins."""

    # Each takes three descriptors in the guest.
    max_programs: Annotated[Count, within(1, 128)] = 8
    """Calls of `exec` at once. Further ones wait."""

    allow_hosts: Hosts = ()
    """Names, `*.suffix` wildcards, addresses and CIDR blocks, each with an optional port."""

    # Each takes two threads on the host and a descriptor in the guest.
    max_connections: Annotated[Count, within(1, 512)] = 32
    """Open at once."""

    max_traffic: Annotated[Size, within(KIB, 4096 * GIB, format_size)] = GIB
    """Network bytes, both ways together, for the whole sandbox."""

    credentials: Credentials = Field(default_factory=FrozenDict)
    """An allowed host to the headers that are added for it. The guest never sees them."""

    read_paths: ReadPaths = Field(default_factory=FrozenDict)
    """Guest path to host path."""

    write_paths: WritePaths = Field(default_factory=FrozenDict)
    """Guest path to host path. Changes come back after each step or program."""

    exclude: Exclude = ()
    """Patterns as in .gitignore, for what is left out of granted folders, both ways."""

    env: Env = Field(default_factory=FrozenDict, repr=False)
    """The only variables that the guest receives: names and values, or names to copy."""

    checkpoints: bool | None = None
    """Roll back after a hard failure. None means wherever the executor can."""

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        for host in self.credentials:
            check_host(host, Allowlist(self.allow_hosts))
        check_apart(self.read_paths, self.write_paths)
        return self

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except pydantic.ValidationError as error:
            found = error.errors(include_url=False)
            problems = [_explain(problem)[:_MAX_PROBLEM] for problem in found[:_MAX_PROBLEMS]]
            if len(found) > _MAX_PROBLEMS:
                problems.append(f"and {len(found) - _MAX_PROBLEMS} more")
            raise PolicyError(f"Invalid policy: {'; '.join(problems)}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file whose keys are these fields."""
        file = Path(path).expanduser()
        try:
            return cls(**policy_fields(read_table(file, FORMAT_VERSION), file))
        except ValueError as error:
            problem = str(error).removeprefix("Invalid policy: ")
            raise PolicyError(f"Invalid policy file {os.fspath(path)}: {problem}") from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with some fields changed. Unlike pydantic's, it checks them."""
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**fields, **(update or {})})


def _explain(problem: Any) -> str:
    field = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"there is no field {field!r}. {suggest(field, Policy.model_fields)}"
    if field.startswith("credentials"):
        field = "credentials"  # a misplaced secret could be any of the keys
        if problem["type"] != "value_error":
            return 'credentials: write {"api.example.com": {"Authorization": "Bearer ..."}}'
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else str(message)


def as_policy(policy: Policy | Mapping[str, Any] | None) -> Policy:
    if policy is None or isinstance(policy, Mapping):
        return Policy(**(policy or {}))
    if not isinstance(policy, Policy):
        raise PolicyError(
            f"policy must be a Policy(...), not a {type(policy).__name__}. "
            "For a file, use Policy.load(path)."
        )
    return policy
