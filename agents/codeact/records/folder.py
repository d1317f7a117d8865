"""The runs in a folder of records."""

import dataclasses
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from codeact.records.lines import explained, read_lines
from codeact_harness.errors import ConfigError

CUT_OFF = "The record ends before the run did."


@dataclasses.dataclass
class ListedRun:
    file: Path
    id: str
    began: str
    """In ISO format, and UTC."""
    error: str | None = CUT_OFF
    steps: int = 0


def list_runs(folder: Path) -> list[ListedRun]:
    """The newest first. A file that is no record is left out, with a warning."""
    runs: list[ListedRun] = []
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() != ".jsonl":
            continue
        try:
            with explained(file):
                runs += _runs_in(file)
        except ConfigError as error:
            warnings.warn(str(error), stacklevel=3)
    if not runs:
        raise ConfigError(f"{folder} holds no run. Make one with record=... or --record.")
    return sorted(runs, key=lambda run: run.began, reverse=True)


def file_with_run(path: str | os.PathLike[str], id: str | None) -> str | os.PathLike[str]:
    """The path itself, unless it is a folder. Without an id, it is the newest run's file."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        return path
    for run in list_runs(folder):
        if id in (None, run.id):
            return run.file
    raise ConfigError(f"{folder} has no run {id!r:.40}. `codeact report {folder}` lists them.")


def _runs_in(file: Path) -> Iterator[ListedRun]:
    runs: dict[str, ListedRun] = {}
    for _, fields in read_lines(file):
        run = runs.get(fields["run"])
        if fields["kind"] == "start":
            runs[fields["run"]] = ListedRun(file, fields["run"], str(fields.get("time")))
        elif run and fields["kind"] == "observation":
            run.steps += 1
        elif run and fields["kind"] == "end":
            run.error = str(fields["error"]) if fields.get("error") else None
    yield from runs.values()
