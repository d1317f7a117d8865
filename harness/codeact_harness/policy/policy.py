"""What a sandbox may use. The defaults, the bounds and the reference are this one class."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, Unpack

import pydantic
from pydantic import BeforeValidator, Field

from codeact_harness.common import format_size
from codeact_harness.common.user_files import read_table
from codeact_harness.errors import PolicyError, suggest
from codeact_harness.policy.allowlist import Allowlist, parse_entry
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
    Home,
    Hosts,
    ReadPaths,
    Seconds,
    Size,
    WritePaths,
    no_bool,
    within,
)
from codeact_harness.policy.file import FORMAT_VERSION, policy_fields
from codeact_harness.policy.keywords import PolicyFields, short_signature
from codeact_harness.policy.paths import check_apart, check_home_is_free
from codeact_proto import WORKDIR

MAX_TOOL_CONCURRENCY = 1024

_MAX_PROBLEMS = 5
_MAX_PROBLEM = 1000


class Policy(pydantic.BaseModel):
    """What one sandbox may use: its limits, and the hosts, files and variables that it is granted.

        Policy(timeout="10s", allow_hosts=["api.example.com"], read_paths={"/data": "./data"})

    A size is bytes, or text such as "512m", "512MB" or "512 MiB", which are the same. A duration is
    seconds, or text such as "30s" or "5m". Zero never means unlimited. A policy is immutable.

    Args:
        timeout: Wall-clock time for one step or program. The time of its tools counts, and the wait
            for an approval or a sub-agent does not.
        lifetime: Wall-clock time for the whole sandbox, or for each guest of one that has
            `max_idle`.
        memory: At least "48m". There is no swap, and scratch files count.
        cpus: Processor time, in cores. At least 0.01.
        processes: Processes and threads together, of which the guest's own take about 15. At least
            32.
        disk: All scratch space, of which /dev/shm gets a sixteenth. At least "1m".
        max_output: How much of stdout, and of stderr, is kept for each step or program. At least
            16.
        max_transfer: The largest value or file, either way. At least "1k".
        max_tool_calls: For each step. Zero allows none.
        max_tool_concurrency: A step's tool calls at once, up to 1,024. A tool's own
            `max_concurrency` wins if it is higher.
        max_programs: Calls of `exec` at once, up to 128. Further ones wait. As many more may
            run in the background, from `spawn`.
        allow_hosts: What HTTP and HTTPS may reach: names, `*.suffix` wildcards, addresses and CIDR
            blocks, each with an optional port.
        max_connections: Connections that are open at once, up to 512.
        max_traffic: Network bytes for the whole sandbox, both ways together. At least "1k".
        credentials: For an allowed host, the headers to add to its requests. The guest never sees
            them.
        home: The guest's working folder, where relative paths start. Any other than /tmp is also
            `$HOME`, and shares `disk` equally with /tmp.
        read_paths: For each path in the guest, the file or folder on the host that it may read.
        write_paths: The same, but changes come back after each step or program.
        exclude: Patterns as in .gitignore, for what is left out of those folders, both ways.
        env: The guest's environment variables: a dict, or a list of names to copy from the host. No
            other variable comes from the host.
        checkpoints: Whether a step that crashes is rolled back. None means wherever the executor
            can, and True is refused where it cannot.

    Raises:
        PolicyError: A field is unknown, or its value is wrong.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    timeout: Seconds = 30

    lifetime: Seconds = 3600

    # Two interpreters and gRPC need about half of the lower bound before any step runs.
    memory: Annotated[Size, within(48 * MIB, 4096 * GIB, format_size)] = 512 * MIB

    cpus: Annotated[float, BeforeValidator(no_bool), within(0.01, 1024)] = 1

    # gRPC's threads count, and it starts more of them on a larger machine.
    processes: Annotated[Count, within(32, 4_000_000)] = 128

    disk: Annotated[Size, within(MIB, 4096 * GIB, format_size)] = 256 * MIB

    max_output: Annotated[Size, within(16, GIB, format_size)] = 64 * KIB

    max_transfer: Annotated[Size, within(KIB, 4096 * GIB, format_size)] = 256 * MIB

    max_tool_calls: Annotated[Count, within(0, 10**9)] = 10_000

    # Each takes a thread on the host.
    max_tool_concurrency: Annotated[Count, within(1, MAX_TOOL_CONCURRENCY)] = 8

    # Each takes three descriptors in the guest.
    max_programs: Annotated[Count, within(1, 128)] = 8

    allow_hosts: Hosts = ()

    # Each takes two threads on the host and a descriptor in the guest.
    max_connections: Annotated[Count, within(1, 512)] = 32

    max_traffic: Annotated[Size, within(KIB, 4096 * GIB, format_size)] = GIB

    credentials: Credentials = Field(default_factory=FrozenDict)

    # Before the paths, since a relative one starts here.
    home: Home = WORKDIR

    read_paths: ReadPaths = Field(default_factory=FrozenDict)

    write_paths: WritePaths = Field(default_factory=FrozenDict)

    exclude: Exclude = ()

    env: Env = Field(default_factory=FrozenDict, repr=False)

    checkpoints: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> Self:
        for host in self.credentials:
            check_host(host, Allowlist(self.allow_hosts))
        check_apart(self.read_paths, self.write_paths)
        check_home_is_free(self.home, self.read_paths, self.write_paths)
        return self

    def __init__(self, /, **fields: Unpack[PolicyFields]) -> None:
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
        """Read a policy file.

        Args:
            path: A TOML file whose keys are the fields of `Policy`.

        Raises:
            PolicyError: The file cannot be read, or has a wrong key or value.
        """
        file = Path(path).expanduser()
        try:
            return cls(**policy_fields(read_table(file, FORMAT_VERSION), file))
        except ValueError as error:
            problem = str(error).removeprefix("Invalid policy: ")
            raise PolicyError(f"Invalid policy file {os.fspath(path)}: {problem}") from None

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with some fields changed.

        Args:
            update: The new values, which are checked.
            deep: As in pydantic.
        """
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


def narrowed(policy: Policy, hosts: Iterable[str]) -> dict[str, Any]:
    """The fields with which it reaches only `hosts`. Raise ValueError for one that it cannot."""
    allowed = Allowlist(policy.allow_hosts).entries
    wanted = Allowlist(hosts).entries
    for entry in wanted:
        if not any(own.includes(entry) for own in allowed):
            raise ValueError(f"{entry} is not within allow_hosts")
    credentials = {
        host: headers
        for host, headers in policy.credentials.items()
        if any(entry.includes(parse_entry(host)) for entry in wanted)
    }
    return {"allow_hosts": list(map(str, wanted)), "credentials": credentials}


def as_policy(policy: Policy | Mapping[str, Any] | None) -> Policy:
    if policy is None or isinstance(policy, Mapping):
        return Policy(**(policy or {}))
    if not isinstance(policy, Policy):
        raise PolicyError(
            f"policy must be a Policy(...), not a {type(policy).__name__}. "
            "For a file, use Policy.load(path)."
        )
    return policy


Policy.__signature__ = short_signature(Policy)
