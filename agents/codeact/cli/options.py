"""The flags that several commands share."""

import argparse

from codeact_harness.errors import ConfigError
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.policy import Policy


def add_executor(parser: argparse.ArgumentParser, *, default: str) -> None:
    parser.add_argument(
        "--executor",
        choices=list(dict.fromkeys([default, "container", "pyodide"])),
        type=str.lower,
        default=default,
        help="default: %(default)s",
    )
    parser.add_argument(
        "--package",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="a pip requirement to add; may be repeated",
    )
    container = parser.add_argument_group("for the container")
    container.add_argument(
        "--variant",
        choices=["data", "slim"],
        type=str.lower,
        help="data (the default) has pandas and its kin; slim has the standard library alone",
    )
    container.add_argument("--image", help="your own image, in place of a variant")
    container.add_argument("--runtime", help="the engine's runtime, such as runsc for gVisor")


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


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="FILE", help="a policy, as TOML")


def policy_from(arguments: argparse.Namespace) -> Policy:
    return Policy() if arguments.policy is None else Policy.load(arguments.policy)
