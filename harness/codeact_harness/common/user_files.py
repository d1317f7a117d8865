"""Reads the files that users write for us. A ValueError says what is wrong and what to do."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codeact_harness.common.units import format_size

MAX_SIZE = 1 << 20

# tomllib takes quadratic time and memory over one.
_MAX_KEY_PARTS = 32
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{_MAX_KEY_PARTS}}}")

_QUOTES = 'Text needs straight quotes, as in name = "value".'
_PASTED = {"\xa0": "Replace its non-breaking spaces.", "```": "Remove the Markdown fence."}


def read_file(path: Path, limit: int = MAX_SIZE) -> bytes:
    try:
        with path.open("rb") as file:
            data = bytearray()
            too_large = os.fstat(file.fileno()).st_size > limit
            # In pieces, since `read` first takes as much memory as it is asked for.
            while not too_large and (piece := file.read(MAX_SIZE)):
                data += piece
                too_large = len(data) > limit
    except OSError as error:
        raise ValueError(f"{error.strerror}. Check the path.") from None
    if too_large:
        raise ValueError(
            f"it is larger than {format_size(limit)}. Check that it is the right file."
        )
    return bytes(data)


def decode_text(data: bytes) -> str:
    try:
        return re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise ValueError("it is not UTF-8 or UTF-16. Save it as UTF-8.") from None


def read_table(path: Path, version: int) -> dict[str, Any]:
    """Return a TOML file's keys and values, without its version."""
    text = decode_text(read_file(path))
    if _LONG_KEY.search(text):
        raise ValueError(f"a key has more than {_MAX_KEY_PARTS} dotted parts. Put it in quotes.")
    try:
        table = lower_keys(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = next((advice for mark, advice in _PASTED.items() if mark in text), _QUOTES)
        raise ValueError(f"it is not valid TOML: {error}. {remedy}") from None
    if not table:
        raise ValueError(f"it is empty. Begin it with `version = {version}`.")
    found = table.pop("version", version)
    if str(found) != str(version):
        raise ValueError(
            f"it has version {found!r:.20}, and only {version} is known. Upgrade codeact."
        )
    return table


def lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.strip().lower().replace("-", "_")) in result:
            raise ValueError(f"{name} is given twice. Remove one.")
        result[name] = value
    return result


def path_beside(file: Path, path: Any) -> Any:
    """A path in a file starts at that file's folder. What is no path is left for its reader."""
    if not isinstance(path, str) or not path.strip():
        return path
    return file.absolute().parent / os.path.expanduser(path)


def expand_variables(value: Any) -> Any:
    """Fill in ${NAME}, so that the file need not hold a secret."""
    if isinstance(value, dict):
        return {key: expand_variables(item) for key, item in value.items()}

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(f"the variable {match[1]} is not set. Export it.")
        return os.environ[match[1]]

    for name in re.findall(r"\$([A-Za-z_]\w+)", str(value)):
        if name in os.environ:
            raise ValueError(f"write ${{{name}}}, with braces, to use that variable.")
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value
