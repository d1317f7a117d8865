"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import argparse
import importlib

NAMES = ["steps", "transfers", "recovery", "frames", "pyodide"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
for name in parser.parse_args().names or NAMES:
    if name not in NAMES:
        parser.error(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}")
    importlib.import_module(f"benchmarks.{name}").main()
