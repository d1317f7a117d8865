"""Reads a run back from its record, which is treated as untrusted."""

import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from codeact.events import End, Event, ModelCall, Observation, Start
from codeact.prediction import HistoryEntry, Prediction, Usage
from codeact.records.format import FORMAT_VERSION, from_fields
from codeact_harness.common import decode_text, read_file
from codeact_harness.errors import ConfigError

Kind = TypeVar("Kind", bound=Event)

_MAX_SIZE = 4 << 30
_BEGINNING = 16 << 20
# In any order, as a tool that sorts the keys leaves them.
_EVENT = re.compile(r'\s*+\{(?=[^\n]*"kind"\s*:)(?=[^\n]*"run"\s*:)(?=[^\n]*"version"\s*:)')
_NO_EVENT = (
    "line {} is not a run's event. A record has one JSON object a line, as record=... or --record "
    "writes it."
)


@dataclasses.dataclass(frozen=True, repr=False)
class RunRecord:
    """One run's events in order, beginning with `Start`. The rest is derived from them."""

    id: str
    events: list[Event]

    @property
    def inputs(self) -> Mapping[str, Any]:
        return self.events_of(Start)[0].inputs

    @property
    def history(self) -> list[HistoryEntry]:
        return [event.entry for event in self.events_of(Observation)]

    @property
    def usage(self) -> Usage:
        return sum((event.usage for event in self.events_of(ModelCall)), Usage())

    @property
    def prediction(self) -> Prediction | None:
        """None if the run raised or was cut off."""
        return next((end.prediction for end in self.events_of(End)), None)

    @property
    def error(self) -> str | None:
        return next(
            (end.error for end in self.events_of(End)), "The record ends before the run did."
        )

    def __repr__(self) -> str:
        return f"RunRecord({self.id!r}, {len(self.events)} events)"

    def events_of(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]


def load_run(path: str | os.PathLike[str], id: str | None = None) -> RunRecord:
    """Load the run with this id, or the one that began last."""
    return load_one_of(path, id)[0]


def load_one_of(path: str | os.PathLike[str], id: str | None) -> tuple[RunRecord, list[str]]:
    """It also gives the ids of all the file's runs."""
    with _explained(path):
        lines = list(_lines(_read(path), path))
        ids = [fields["run"] for _, fields in lines if fields["kind"] == Start.kind]
        if not ids:
            raise ValueError("it holds no run. Make one with record=... or --record.")
        chosen = id or ids[-1]
        if chosen not in ids:
            raise ValueError(f"it has no run {chosen!r:.40}. Its last are {', '.join(ids[-10:])}.")
        events = _events(line for line in lines if line[1]["run"] == chosen)
        return RunRecord(chosen, list(events)), ids


def load_earlier_calls(path: str | os.PathLike[str], record: RunRecord) -> list[RunRecord]:
    """Those of its conversation, in order."""
    if not (previous := record.events_of(Start)[0].previous):
        return []
    runs: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    found = []
    with warnings.catch_warnings(action="ignore"), _explained(path):  # each has been given once
        for line in _lines(_read(path), path):
            runs.setdefault(line[1]["run"], []).append(line)
        while previous:
            call = RunRecord(previous, list(_events(iter(runs.pop(previous, [])))))
            if not call.events_of(Start):
                raise ValueError(
                    "this is a call of a conversation, and it rests on earlier ones that the file "
                    "lacks. Join their records into one file."
                )
            found.append(call)
            previous = call.events_of(Start)[0].previous
    return found[::-1]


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


@contextlib.contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"Cannot load the record {os.fspath(path)}: {error}") from None


def _lines(text: str, path: object) -> Iterator[tuple[int, dict[str, Any]]]:
    is_first = True
    for number, line in enumerate(text.split("\n"), 1):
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


def _events(lines: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Event]:
    history: list[HistoryEntry] = []
    for number, fields in lines:
        try:
            event = from_fields(fields, history)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise ValueError(f"line {number} is damaged ({cause}). Restore or delete it.") from None
        if isinstance(event, Observation):
            history.append(event.entry)
        if event:
            yield event
        else:
            kind = f"{fields['kind']!r:.40}"
            warnings.warn(
                f"line {number} has the unknown kind {kind}, and is left out", stacklevel=4
            )
