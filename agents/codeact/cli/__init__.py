"""The `codeact` command."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from codeact.cli import setup
from codeact_harness.errors import CodeActError
from codeact_harness.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="codeact", description="Run model-written Python in a locked-down sandbox."
    )
    version = importlib.metadata.version("codeact-harness")
    parser.add_argument("--version", action="version", version=f"codeact {version}")
    setup.add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except CodeActError as error:
        print(f"codeact: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
