"""What the operator has chosen: the settings file, and the tenants that follow from it."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from codeact.judge.languages import Language
from codeact_harness.common import expand_variables, lower_keys, read_table
from codeact_harness.errors import ConfigError, PolicyError, suggest
from codeact_harness.policy import Count, Policy, Seconds, Size, policy_fields, within

FORMAT_VERSION = 1
OPERATOR = "operator"
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

# For each field that the operator's policy leaves unset.
_DEFAULT_CEILING = {
    "memory": "2g",
    "processes": 512,
    "disk": "2g",
    "timeout": "5m",
    "lifetime": "30d",
    "max_output": "16m",
}
_DEFAULT_CPUS = 2
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_MAX_PROBLEMS = 5


class _Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            raise ValueError("must be a table")
        table = lower_keys(table)
        for key in table.keys() - cls.model_fields.keys():
            raise ValueError(f"there is no setting {key!r:.40}. {suggest(key, cls.model_fields)}")
        return table


class _Quota(_Table):
    max_sandboxes: Annotated[Count, within(1, 1_000_000)] = 1024
    max_queue: Annotated[Count, within(0, 1_000_000)] = 1024
    max_saved: Annotated[Size, within(0, 1 << 50)] = 10 << 30


def check_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1024}", token.strip()):
        raise ValueError("must be ASCII text without spaces")
    return token.strip()


class TenantSettings(_Quota):
    token: Annotated[
        str, BeforeValidator(expand_variables), AfterValidator(check_token), Field(repr=False)
    ]
    policy: dict[str, Any] = Field({}, repr=False)

    @pydantic.field_validator("policy")
    @classmethod
    def _read_policy(cls, table: dict[str, Any], info: pydantic.ValidationInfo) -> dict[str, Any]:
        return policy_fields(table, info.context or Path())


class LanguageSettings(_Table):
    file: str
    run: list[str]
    compile: list[str] | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        self.as_language()
        return self

    def as_language(self) -> Language:
        return Language(file=self.file, run=self.run, compile=self.compile)


class TemplateSettings(_Table):
    memory: Size | None = None
    cpus: float | None = None
    processes: Count | None = None
    disk: Size | None = None
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    executor: Annotated[dict[str, Any], AfterValidator(lower_keys)] = {}

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        Policy(**self.limits, env=self.env)
        return self

    @property
    def limits(self) -> dict[str, Any]:
        return self.model_dump(exclude={"env", "executor"}, exclude_none=True)


class Settings(_Quota):
    """docs/server.md explains each. The quota here is that of a tenant who has none of its own."""

    max_wait: Seconds = 30
    max_body: Annotated[Size, within(1 << 10, 1 << 30)] = 32 << 20
    concurrency: Annotated[Count, within(1, 10_000)] = 2 * CORES
    headroom: Annotated[float, within(0.01, 0.9)] = 0.1
    heartbeat: Annotated[Seconds, within(0.05, 3600)] = 15
    client_timeout: Seconds = 10
    drain_timeout: Seconds = 30
    tenants: dict[str, TenantSettings] = {}
    languages: dict[str, LanguageSettings] = {}
    templates: dict[str, TemplateSettings] = {}

    @classmethod
    def load(cls, path: str) -> Self:
        file = Path(path).expanduser()
        try:
            return cls.model_validate(read_table(file, FORMAT_VERSION), context=file)
        except pydantic.ValidationError as error:
            problems = "; ".join(map(_explain, error.errors()[:_MAX_PROBLEMS]))
            raise ConfigError(f"Invalid settings file {path}: {problems}") from None
        except ValueError as error:
            raise ConfigError(f"Invalid settings file {path}: {error}") from None

    def all_tenants(self, operators_token: str, policy: Policy, *, linux: bool) -> list["Tenant"]:
        """The operator is the first."""
        ceiling = _as_ceiling(policy, linux=linux)
        usual = {key: getattr(self, key) for key in _Quota.model_fields}
        tenants = [Tenant(OPERATOR, operators_token, ceiling, **usual)]
        for name, given in self.tenants.items():
            if name == OPERATOR or not _NAME.fullmatch(name):
                raise ConfigError(
                    f"A tenant cannot be called {name!r:.80}. Use letters, digits, dots and "
                    f"dashes, and not {OPERATOR!r}."
                )
            try:
                own = ceiling.model_copy(update=given.policy)
            except ValueError as error:
                raise PolicyError(f"The tenant {name}: {error}") from None
            quota = usual | given.model_dump(include=set(usual), exclude_unset=True)
            tenants.append(Tenant(name, given.token, own, **quota))
        _check_apart(tenants)
        return tenants


@dataclass(frozen=True, eq=False)
class Tenant:
    name: str
    token: str = field(repr=False)
    ceiling: Policy
    max_sandboxes: int
    max_queue: int
    max_saved: int

    def may_see(self, owner: str) -> bool:
        return self.name in (OPERATOR, owner)


def _as_ceiling(policy: Policy, *, linux: bool) -> Policy:
    """Pyodide has one thread, and refuses a policy that sets `cpus`."""
    defaults = {**_DEFAULT_CEILING, "cpus": _DEFAULT_CPUS} if linux else _DEFAULT_CEILING
    unset = defaults.keys() - policy.model_fields_set
    return policy.model_copy(update={name: defaults[name] for name in unset})


def _check_apart(tenants: list[Tenant]) -> None:
    owners: dict[str, str] = {}
    for tenant in tenants:
        other = owners.setdefault(tenant.token, tenant.name)
        if other != tenant.name:
            raise ConfigError(f"{other} and {tenant.name} have one token. Give each its own.")
    for tenant in tenants:
        if tenant.ceiling.write_paths:
            raise PolicyError("Clients may not change the server's files. Drop write_paths.")
        for name, value in tenant.ceiling.env.items():
            if value.strip() in owners:
                raise PolicyError(f"The policy's env would give guests a token. Drop {name}.")


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"]))[:200]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        message = "it is missing"
    return f"{place}: {message}" if place else str(message)
