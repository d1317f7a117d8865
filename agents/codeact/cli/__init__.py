"""The `codeact` command. A command's module is imported only when it runs."""

import importlib
import os
import sys
from collections.abc import Sequence

from codeact.cli.parser import parse
from codeact_harness.errors import CodeActError, check_system


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        check_system()
    except CodeActError as error:
        print(error, file=sys.stderr)
        return 2
    from codeact_harness.common import log_to_stderr, printable

    if arguments.verbose:
        log_to_stderr()
    module, function = arguments.command.split(".")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # the terminal may not know a guest's alphabet
            stream.reconfigure(errors="backslashreplace")
    try:
        status = int(getattr(importlib.import_module(f"codeact.cli.{module}"), function)(arguments))
        sys.stdout.flush()
        return status
    except CodeActError as error:
        print(f"codeact: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
