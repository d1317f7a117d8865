"""From the flags that several commands share to an executor and a policy."""

import argparse
import os

from codeact_harness.errors import ConfigError
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.files.paths import same_name
from codeact_harness.policy import Policy


def executor_from(arguments: argparse.Namespace) -> Executor:
    chosen = {
        name: value
        for name in ("variant", "image", "runtime")
        if (value := getattr(arguments, name))
    }
    if arguments.executor == "pyodide":
        if chosen:
            raise ConfigError(
                f"--{min(chosen)} is for the container. Drop it, or --executor pyodide."
            )
        return Pyodide(packages=arguments.package)
    if arguments.executor == "container" or chosen or arguments.package:
        return Container(packages=arguments.package, **chosen)
    return as_executor(arguments.executor)


def policy_from(arguments: argparse.Namespace) -> Policy:
    policy = Policy() if arguments.policy is None else Policy.load(arguments.policy)
    changes = {name: given for name in ("timeout", "memory") if (given := getattr(arguments, name))}
    if arguments.allow:
        changes["allow_hosts"] = [*policy.allow_hosts, *arguments.allow]
    for field, flags in (("read_paths", arguments.read), ("write_paths", arguments.write)):
        for guest, host in map(_grant, flags):
            paths = changes.setdefault(field, dict(getattr(policy, field)))
            if paths.setdefault(guest, host) != host:
                raise ConfigError(f"Two paths would both be {guest}. Name one: GUEST={host}.")
    return policy.model_copy(update=changes)


def _grant(flag: str) -> tuple[str, str]:
    guest, is_pair, host = flag.partition("=")
    return (guest, host) if is_pair and not os.path.exists(flag) else (same_name(flag), flag)
