"""The `codeact` command."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Any

from codeact_harness.errors import CodeActError, ConfigError
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except CodeActError as error:
        print(f"codeact: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="codeact", description="Run model-written Python in a locked-down sandbox."
    )
    version = importlib.metadata.version("codeact-harness")
    parser.add_argument("--version", action="version", version=f"codeact {version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser("build", help="prepare an executor ahead of time, and print where")
    build.set_defaults(command=_build)
    build.add_argument(
        "--executor", choices=["container", "pyodide"], type=str.lower, default="container"
    )
    build.add_argument(
        "--variant",
        choices=["data", "slim"],
        type=str.lower,
        help="data (the default) has pandas and its kin; slim has the standard library alone",
    )
    build.add_argument(
        "--package",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="a pip requirement to add; may be repeated",
    )
    build.add_argument("--image", help="your own image, to add the guest to")
    return parser


def _build(arguments: argparse.Namespace) -> int:
    print(_executor(arguments).build())
    return 0


def _executor(arguments: argparse.Namespace) -> Container | Pyodide:
    if arguments.executor == "container":
        variant: Any = arguments.variant or "data"
        return Container(variant=variant, packages=arguments.package, image=arguments.image)
    if arguments.variant or arguments.image:
        raise ConfigError("--variant and --image are for the container. Pyodide takes --package.")
    return Pyodide(packages=arguments.package)
