"""Reads the lines of a record, which is treated as untrusted."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codeact.records.format import FORMAT_VERSION
from codeact_harness.common import decode_text, read_file
from codeact_harness.errors import ConfigError

_MAX_SIZE = 4 << 30
_BEGINNING = 16 << 20
# In any order, as a tool that sorts the keys leaves them.
_EVENT = re.compile(r'\s*+\{(?=[^\n]*"kind"\s*:)(?=[^\n]*"run"\s*:)(?=[^\n]*"version"\s*:)')
_NO_EVENT = (
    "line {} is not a run's event. A record has one JSON object a line, as record=... or --record "
    "writes it."
)


@contextlib.contextmanager
def explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"Cannot load the record {os.fspath(path)}: {error}") from None


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each event's line number, and its fields."""
    is_first = True
    for number, line in enumerate(_read(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            if not is_first and line.startswith("{"):
                warnings.warn(
                    f"line {number} of {path} is cut short, and is left out", stacklevel=4
                )
                continue
            fields = None
        match fields:
            case {"version": version} if version != FORMAT_VERSION:
                raise ValueError(
                    f"it has version {version!r:.20}, and only {FORMAT_VERSION} is known. "
                    "Upgrade codeact."
                )
            case {"version": _, "run": str(), "kind": str()}:
                yield number, fields
            case _:
                raise ValueError(_NO_EVENT.format(number))
        is_first = False


def _read(path: str | os.PathLike[str]) -> str:
    """A large file's beginning is looked at first, so that a wrong one is refused at once."""
    file = Path(path).expanduser()
    with contextlib.suppress(OSError):  # `read_file` says why.
        if file.stat().st_size > _BEGINNING:
            with file.open("rb") as opened:
                data = opened.read(_BEGINNING)
            beginning = data.decode(json.detect_encoding(data), "replace")
            if not _EVENT.match(beginning):
                raise ValueError(_NO_EVENT.format(1))
    return decode_text(read_file(file, _MAX_SIZE))
