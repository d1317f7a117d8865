"""From a client's request to a recipe, and from a recipe to a policy. No I/O."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from codeact.server.e2b.records import Recipe
from codeact.server.e2b.wire import Fields, unsupported
from codeact.server.settings import TemplateSettings
from codeact_harness.errors import ConfigError, PolicyError
from codeact_harness.policy import Policy, narrowed
from codeact_harness.remote_protocol import messages

DEFAULT_TIMEOUT = 300
# Each is a program in the background, beside the commands.
FILE_OPERATIONS_AT_ONCE = 16
_HOME = "/home/user"
_MAX_COMMANDS = 64
_MOST_PROGRAMS = 128
_MAX_METADATA = 16 << 10
_ALL_TRAFFIC = "0.0.0.0/0"

Timeout = Annotated[float, Field(ge=0)]


class Options(Fields):
    """An option that we do not know is refused, unless it is empty or off."""

    model_config = pydantic.ConfigDict(extra="allow")

    def check_supported(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if value:
                raise unsupported(f"the option {name!a:.60}", "Leave it out.")
        return self


class Network(Options):
    allow_out: list[str] | None = None
    deny_out: list[str] | None = None


class AutoResume(Fields):
    enabled: bool = False


class NewSandbox(Options):
    template: str = Field("base", alias="templateID", max_length=256)
    timeout: Timeout = DEFAULT_TIMEOUT
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    cpu_count: float | None = None
    memory_mb: int | None = Field(None, alias="memoryMB")
    allow_internet_access: bool | None = Field(None, alias="allow_internet_access")
    network: Network | None = None
    auto_pause: bool | None = None
    auto_pause_memory: bool | None = None
    auto_resume: AutoResume | None = None
    secure: bool | None = None
    """Every sandbox is."""

    def recipe(self, inherited: Recipe | None) -> Recipe:
        """A sandbox that starts from a snapshot inherits that one's recipe."""
        self.check_supported()
        check_keeps_memory(self.auto_pause_memory)
        metadata = self.metadata or {}
        if sum(len(name) + len(value) for name, value in metadata.items()) > _MAX_METADATA:
            raise ConfigError("metadata is larger than 16 KiB. Send less.")
        base = inherited or Recipe(template=self.template)
        hosts = self._hosts()
        return Recipe(
            template=base.template,
            env=base.env | (self.env_vars or {}),
            memory=base.memory if self.memory_mb is None else self.memory_mb << 20,
            cpus=base.cpus if self.cpu_count is None else self.cpu_count,
            allow_hosts=base.allow_hosts if hosts is None else hosts,
        )

    def _hosts(self) -> list[str] | None:
        network = (self.network or Network()).check_supported()
        denied = set(network.deny_out or ())
        if denied - {_ALL_TRAFFIC, "::/0"}:
            raise unsupported("deny_out, but for all traffic", "List the hosts in allow_out.")
        if network.allow_out and _ALL_TRAFFIC in network.allow_out:
            return None
        if network.allow_out:
            return network.allow_out
        return [] if denied or self.allow_internet_access is False else None


def check_keeps_memory(memory: bool | None) -> None:
    if memory is False:
        raise unsupported("saving or resuming the files alone", "Leave that option out.")


def policy_for(recipe: Recipe, template: TemplateSettings, ceiling: Policy) -> Policy:
    stated = ceiling.model_fields_set
    commands = ceiling.max_programs if "max_programs" in stated else _MAX_COMMANDS
    fields: dict[str, Any] = {
        "home": ceiling.home if "home" in stated else _HOME,
        "max_programs": min(commands + FILE_OPERATIONS_AT_ONCE, _MOST_PROGRAMS),
    }
    fields |= template.limits
    asked = {"memory": recipe.memory, "cpus": recipe.cpus}
    fields |= {name: value for name, value in asked.items() if value is not None}
    fields["env"] = {**ceiling.env, **template.env, **recipe.env}
    if recipe.allow_hosts is not None:
        fields |= _network(recipe.allow_hosts, ceiling)
    policy = ceiling.model_copy(update=fields)
    messages.Limits.of(ceiling).check_ceiling_of(policy)
    return policy


def _network(hosts: list[str], ceiling: Policy) -> Mapping[str, Any]:
    try:
        return narrowed(ceiling, hosts)
    except ValueError as error:
        raise PolicyError(f"allow_out: {error}. Only the server's operator can widen it.") from None


def check_timeout(seconds: float, ceiling: Policy) -> float:
    if seconds > ceiling.lifetime:
        raise PolicyError(
            f"The timeout is {seconds:g} s, and the server's ceiling has a lifetime of "
            f"{ceiling.lifetime:g} s. Lower it."
        )
    return seconds
