"""The environment variables: those that the host sets, and those that steps have changed."""

import os
import time
from collections.abc import Iterable, Mapping

_before: dict[str, str] = {}
_from_host: dict[str, str] = {}


def set_from_host(variables: Iterable[str]) -> None:
    """Each is NAME=value. Call it only before the first step."""
    given = dict(variable.split("=", 1) for variable in variables)
    _from_host.update(given)
    apply(given)
    _before.clear()
    _before.update(os.environ)


def changes() -> dict[str, str | None]:
    """None stands for one that was deleted."""
    now = dict(os.environ)
    names = sorted(now.keys() | _before.keys())
    return {name: now.get(name) for name in names if now.get(name) != _before.get(name)}


def holds_hosts_value(name: str, value: str | None) -> bool:
    """As when a step has added to a variable of the policy's, which may be a secret."""
    hosts = _from_host.get(name)
    return bool(hosts and value and hosts in value)


def apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables and hasattr(time, "tzset"):
        time.tzset()
