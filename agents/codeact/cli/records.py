"""`codeact report` and `codeact replay`."""

import argparse
import contextlib
import dataclasses
import os
import shlex
import sys
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

from codeact.cli import options
from codeact.cli.display import Screen, print_json
from codeact.events import SandboxReady
from codeact.records import replay as replaying
from codeact.records.folder import file_with_run, list_runs
from codeact.records.loading import RunRecord, load_earlier_calls, load_one_of
from codeact.records.report import report as make_page
from codeact_harness.common import folder_below, printable, replacing
from codeact_harness.errors import ConfigError
from codeact_harness.executors import to_stderr
from codeact_harness.skills import Skills

_MAX_LINES = 40
_MAX_RESULT = 100


def report(arguments: argparse.Namespace) -> int:
    path = Path(arguments.record).expanduser()
    if path.is_dir() and not arguments.id:
        _list(path, is_output_given=arguments.output is not None)
        return 0
    page = make_page(_load(arguments))
    if arguments.output == "-":
        sys.stdout.buffer.write(page.encode())
        return 0
    record = Path(arguments.record).expanduser()
    path = Path(arguments.output or record.with_suffix(".html")).expanduser()
    if path.exists() and path.samefile(record):
        raise ConfigError("The page would replace the record. Choose another --output.")
    parent, name = os.path.split(os.path.realpath(path))
    try:
        with folder_below(parent, ()) as folder, replacing(folder, name) as file:
            file.write(page.encode())
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Choose another --output."
        ) from None
    print(printable(str(path)))
    return 0


def _list(folder: Path, *, is_output_given: bool) -> None:
    if is_output_given:
        raise ConfigError("A page is of one run. Choose it with --id, or leave out --output.")
    with _printing_warnings():
        runs = list_runs(folder)
    print(f"{'ID':<18}{'Began (UTC)':<18}{'Steps':>5}  Result")
    for run in sorted(runs, key=lambda run: run.error is None):
        result = textwrap.shorten(run.error or "answered", _MAX_RESULT)
        began = run.began[:16].replace("T", " ")
        print(printable(f"{run.id[:16]:<18}{began:<18}{run.steps:>5}  {result}"))
    print(printable(f"\nFor the page of one: codeact report {shlex.quote(str(folder))} --id ID"))


def replay(arguments: argparse.Namespace) -> int:
    record = _load(arguments)
    screen = Screen(sys.stdout)
    granted = Skills(arguments.skills).added_to_policy(options.policy_from(arguments))
    policy, lacking = replaying.replay_policy(record, granted)
    (recorded,) = record.events_of(SandboxReady)[:1]
    if arguments.executor == "auto" and recorded.executor == "pyodide":
        arguments.executor = "pyodide"
    if lacking:
        had = ", ".join(f"{name} = {recorded.policy[name]}" for name in lacking)
        remedy = "A record grants nothing: use --policy, --skills or their kin."
        to_stderr(f"the run had {had:.1000}. {remedy}")
    steps = []
    earlier = load_earlier_calls(arguments.record, record)
    for step in replaying.replay(record, options.executor_from(arguments), policy, earlier):
        steps.append(step)
        if not arguments.json:
            _show(step, screen)
    if not steps:
        raise ConfigError("This run has no step that ran, so nothing was replayed or compared.")
    differing = sum(bool(step.differences) for step in steps)
    if arguments.json:
        print_json({"steps": [dataclasses.asdict(step) for step in steps]})
    else:
        screen.line(f"\n{len(steps) - differing} the same, {differing} different")
    return 1 if differing else 0


def _show(step: replaying.Replayed, screen: Screen) -> None:
    screen.line(f"Step {step.step}: {'differs' if step.differences else 'the same'}", "bold")
    for part, lines in step.differences.items():
        screen.line(f"{part} (- recorded, + now)", indent="  ")
        for line in lines[:_MAX_LINES]:
            screen.line(line[:1000], {"-": "red", "+": "green"}.get(line[0], ""), "    ")
        if len(lines) > _MAX_LINES:
            screen.line(
                f"and {len(lines) - _MAX_LINES} more lines; --json has all", "faint", "    "
            )


def _load(arguments: argparse.Namespace) -> RunRecord:
    """It replaces a folder in `arguments` with the run's file."""
    with _printing_warnings():
        arguments.record = file_with_run(arguments.record, arguments.id)
        record, ids = load_one_of(arguments.record, arguments.id)
    if len(ids) > 1 and not arguments.id:
        to_stderr(
            f"the file holds {len(ids)} runs, and this is the last. For another, pass --id with "
            f"one of: {printable(', '.join(one[:40] for one in ids[-11:-1]))}"
        )
    return record


@contextlib.contextmanager
def _printing_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        to_stderr(str(warning.message))
