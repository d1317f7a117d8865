"""The commands on a server's live sandboxes: ps and kill."""

import argparse
import sys
from collections.abc import Sequence
from datetime import timedelta

from codeact.cli.display import print_json
from codeact_harness.common import format_size, printable
from codeact_harness.executors import Remote
from codeact_harness.remote_protocol import messages

_HEADINGS = ("ID", "Tenant", "Route", "Age", "Memory", "CPU time", "Labels")
_UNKNOWN = "?"


def ps(arguments: argparse.Namespace) -> int:
    sandboxes = Remote(arguments.url).live_sandboxes()
    if arguments.json:
        print_json({"sandboxes": [one.model_dump() for one in sandboxes]})
    elif sandboxes:
        _print_table([_HEADINGS, *map(_cells, sandboxes)])
    else:
        print("No sandbox is alive.")
    return 0


def kill(arguments: argparse.Namespace) -> int:
    server = Remote(arguments.url)
    status = 0
    for wanted in arguments.ids:
        if server.kill(wanted.strip().lower()):
            print(f"Ended {printable(wanted)}.")
        else:
            problem = f"There is no live sandbox {wanted!a:.40}. Run `codeact ps` to list them."
            print(f"codeact: {problem}", file=sys.stderr)
            status = 1
    return status


def _cells(sandbox: messages.LiveSandbox) -> Sequence[str]:
    return (
        sandbox.id,
        sandbox.tenant,
        sandbox.route,
        str(timedelta(seconds=round(sandbox.age))),
        _UNKNOWN if sandbox.memory is None else format_size(sandbox.memory),
        _UNKNOWN if sandbox.cpu_time is None else f"{sandbox.cpu_time:.1f} s",
        ", ".join(f"{name}={value}" for name, value in sandbox.labels.items()),
    )


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
