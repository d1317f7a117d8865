"""Shell lines: `!command`, `lines = !command` and `%%bash`."""

import contextlib
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
_EXPANSION = re.compile(r"\$\$|\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]+)\}|\$([^\W\d]\w*)|'")


class Lines(list[str]):
    """What IPython gives for `lines = !command`."""

    n = nlstr = property("\n".join)
    s = spstr = property(" ".join)
    l = property(list)  # noqa: E741

    def grep(self, pattern: str) -> "Lines":
        return Lines(line for line in self if re.search(pattern, line, re.IGNORECASE))

    def fields(self, *numbers: int) -> list[Any]:
        rows = [line.split() for line in self]
        if not numbers:
            return rows
        return Lines(" ".join(row[n] for n in numbers if n < len(row)) for row in rows)


def expand(text: str, names: Mapping[str, Any]) -> str:
    """Fill in `{expression}` and `$name`. What uses no variable of the step's is the shell's."""
    is_quoted = False

    def fill(found: re.Match[str]) -> str:
        nonlocal is_quoted
        is_quoted ^= found[0] == "'"
        if found[0] == "$$" or found[1] is not None:
            return found[0][1:-1] or "$"
        if found[3] in names and not is_quoted:
            return str(names[found[3]])
        if found[2] and not names.keys().isdisjoint(re.findall(r"(?<![\w.])\w+", found[2])):
            with contextlib.suppress(Exception):
                return str(eval(f"f'''{found[0]}'''", dict(names)))
        return found[0]

    return _EXPANSION.sub(fill, text)


def system(command: str) -> int:
    """As in a notebook, its two streams are one, and a failure does not end the step."""
    status = run([_SHELL, "-c", command], is_merged=True)
    if status:
        print(f"[exit status {status}]", file=sys.stderr)
    return status


def lines(command: str) -> Lines:
    done = _run([_SHELL, "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return Lines(done.stdout.splitlines())


def run(command: Sequence[str], stdin: str = "", *, is_merged: bool = False) -> int:
    """A pipe is used only under a redirection, since a program in the background holds it open."""
    stdout, stderr = _target(sys.stdout), subprocess.STDOUT if is_merged else _target(sys.stderr)
    done = _run(command, input=stdin, stdout=stdout, stderr=stderr)
    sys.stdout.write(done.stdout or "")
    sys.stderr.write(done.stderr or "")
    return done.returncode


def _target(stream: Any) -> int:
    try:
        stream.flush()
        return int(stream.fileno())
    except (AttributeError, OSError):
        return subprocess.PIPE


def _run(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    if sys.platform == "emscripten":
        raise OSError("Pyodide has no shell and no subprocesses; use os, pathlib and shutil")
    try:
        return subprocess.run(command, encoding="utf-8", errors="replace", **options)
    finally:
        importlib.invalidate_caches()  # it may have installed or written a module
