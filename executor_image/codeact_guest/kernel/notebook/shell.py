"""Shell lines: `!command`, `lines = !command` and `%%bash`."""

import ast
import contextlib
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
_EXPANSION = re.compile(r"""\$\$|\{\{|\}\}|(?<!\$)(\{[^{}]+\})|\$([^\W\d]\w*)|['"]""")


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
    """Fill in `{expression}` and `$name`, unless it is more likely the shell's or awk's."""
    quote = ""
    depth = 0

    def fill(found: re.Match[str]) -> str:
        nonlocal quote, depth
        sign = found[0]
        match sign:
            case "'" | '"' if quote in ("", sign):
                quote = "" if quote else sign
            case "$$" | "{{" | "}}" if depth or sign != "}}":
                depth += (sign == "{{") - (sign == "}}")
                return sign[0]
        if found[2] in names and quote != "'":
            return str(names[found[2]])
        return _field(sign, names) if found[1] else sign

    return _EXPANSION.sub(fill, text)


def _field(field: str, names: Mapping[str, Any]) -> str:
    source = f"f'''{field}'''"
    with contextlib.suppress(Exception, SystemExit):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call | ast.BinOp) or getattr(node, "id", "") in names:
                return str(eval(source, dict(names)))
    return field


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
    stdout = _target(sys.stdout)
    stderr = subprocess.STDOUT if is_merged else _target(sys.stderr)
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
