"""Reads a run back from its record, which is treated as untrusted."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from codeact.events import End, Event, ModelCall, Nested, Observation, Start
from codeact.messages import Message
from codeact.prediction import HistoryEntry, Prediction, Usage
from codeact.records.folder import CUT_OFF, file_with_run
from codeact.records.format import from_fields
from codeact.records.lines import explained, read_lines

Kind = TypeVar("Kind", bound=Event)


@dataclasses.dataclass(frozen=True, repr=False)
class RunRecord:
    """One run, as `load_run` reads it from a record.

    Attributes:
        id: The run's id.
        events: Its events in order, beginning with `Start`.
    """

    id: str
    events: list[Event]

    @property
    def inputs(self) -> Mapping[str, Any]:
        """What the agent was called with."""
        return self.events_of(Start)[0].inputs

    @property
    def history(self) -> list[HistoryEntry]:
        """A `HistoryEntry` for each turn."""
        return [event.entry for event in self.events_of(Observation)]

    @property
    def usage(self) -> Usage:
        """The model calls, tokens and cost, with those of its sub-runs."""
        own = sum((event.usage for event in self.events_of(ModelCall)), Usage())
        return sum((run.usage for run in self.sub_runs), own)

    @property
    def sub_runs(self) -> list[RunRecord]:
        """The runs that its tools began, in the order of their starts."""
        return [run for _, run in runs_within(self.events)]

    @property
    def prompts(self) -> list[list[Message]]:
        """The messages of each request to the model. A record from 0.1.0 has none."""
        prompts: list[list[Message]] = []
        for call in self.events_of(ModelCall):
            earlier = prompts[-1][: call.repeated] if prompts else []
            prompts.append([*earlier, *call.messages])
        return [prompt for prompt in prompts if prompt]

    @property
    def prediction(self) -> Prediction | None:
        """The outputs. None if the run failed or was cut off."""
        return next((end.prediction for end in self.events_of(End)), None)

    @property
    def error(self) -> str | None:
        """Why it failed. None if it did not."""
        return next((end.error for end in self.events_of(End)), CUT_OFF)

    def __repr__(self) -> str:
        return f"RunRecord({self.id!r}, {len(self.events)} events)"

    def events_of(self, kind: type[Kind]) -> list[Kind]:
        """Return its events of one class.

        Args:
            kind: A class from `codeact.events`, such as `ToolUse`.
        """
        return [event for event in self.events if isinstance(event, kind)]


def runs_within(events: Iterable[Event]) -> list[tuple[str, RunRecord]]:
    """The runs whose events are nested in these, each with the tool that began it."""
    runs: dict[str, tuple[str, RunRecord]] = {}
    for outer in events:
        if not isinstance(outer, Nested):
            continue
        inner = outer.event
        if isinstance(inner, Start):
            runs[inner.run] = (outer.tool, RunRecord(inner.run, []))
        if inner.run in runs:
            runs[inner.run][1].events.append(inner)
    return list(runs.values())


def load_run(path: str | os.PathLike[str], id: str | None = None) -> RunRecord:
    """Read a run from a file that `record=` wrote.

    Args:
        path: The file, or a folder of them.
        id: Which of the runs. None is the one that began last.

    Raises:
        ConfigError: The file is not a record, or has no such run.
    """
    return load_one_of(file_with_run(path, id), id)[0]


def load_one_of(path: str | os.PathLike[str], id: str | None) -> tuple[RunRecord, list[str]]:
    """It also gives the ids of all the file's runs."""
    with explained(path):
        lines = list(read_lines(path))
        ids = [fields["run"] for _, fields in lines if fields["kind"] == Start.kind]
        if not ids:
            raise ValueError("it holds no run. Make one with record=... or --record.")
        # A sub-agent may record to its caller's file, where it is nested too.
        inner = [fields.get("event") for _, fields in lines if fields["kind"] == Nested.kind]
        nested = {str(event.get("run")) for event in inner if isinstance(event, dict)}
        chosen = id or next((one for one in reversed(ids) if one not in nested), ids[-1])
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
    with warnings.catch_warnings(action="ignore"), explained(path):  # each has been given once
        for line in read_lines(path):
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


def _events(lines: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Event]:
    histories: dict[str, list[HistoryEntry]] = {}
    for number, fields in lines:
        try:
            event = from_fields(fields, histories)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise ValueError(f"line {number} is damaged ({cause}). Restore or delete it.") from None
        if event:
            yield event
        else:
            kind = f"{fields['kind']!r:.40}"
            warnings.warn(
                f"line {number} has the unknown kind {kind}, and is left out", stacklevel=4
            )
