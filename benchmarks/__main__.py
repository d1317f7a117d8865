"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import argparse
import importlib
from pathlib import Path

from benchmarks.chart import draw

NAMES = [
    "steps",
    "write_paths",
    "programs",
    "starts",
    "rates",
    "judge",
    "server",
    "runs",
    "scale",
    "crowds",
    "transfers",
    "recovery",
    "frames",
    "snapshots",
    "stores",
    "pyodide",
    "stalls",
    "search",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw steps and starts")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}")
    for name in arguments.names or NAMES:
        importlib.import_module(f"benchmarks.{name}").main()
    if arguments.chart:
        draw(arguments.chart)


if __name__ == "__main__":
    main()
