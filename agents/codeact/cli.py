"""The `codeact` command."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from codeact_harness.errors import CodeActError
from codeact_harness.executors.container import Container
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

    build = commands.add_parser("build", help="build the sandbox's image and print its name")
    build.set_defaults(command=_build)
    build.add_argument(
        "--variant",
        choices=["data", "slim"],
        type=str.lower,
        default="data",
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
    executor = Container(
        variant=arguments.variant, packages=arguments.package, image=arguments.image
    )
    print(executor.build())
    return 0
