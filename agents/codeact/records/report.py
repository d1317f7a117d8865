"""A run as one HTML page, in which nothing can run or fetch."""

import importlib.resources
import itertools
from collections.abc import Iterator
from typing import Any

import jinja2
import markupsafe
import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from codeact.events import Event, SandboxReady, Start
from codeact.prompting.previews import media
from codeact.records.loading import RunRecord
from codeact_harness.common import data_url, media_html, printable
from codeact_harness.file import File, from_image
from codeact_harness.results import MAGIC
from codeact_proto.preview import preview

_MAX_FILES, _MAX_FILE = 20, 10 << 20
_ROWS = ("tool", "approval", "access")


def report(record: RunRecord) -> str:
    pages = jinja2.Environment(
        autoescape=True, finalize=_inert, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    pages.filters.update(
        python=_python,
        artifact=lambda artifact: markupsafe.Markup(media_html(artifact.mime, artifact.data)),
        preview=preview,
        files=_files,
        runs=_runs,
        shown=lambda value: value[:20_000] if isinstance(value, str) else preview(value, 20_000),
        seconds=lambda seconds: f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms",
        dollars=lambda cost: "unknown" if cost is None else f"${cost:.4f}",
    )
    template = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    events = sorted(record.events, key=lambda event: event.step)
    return pages.from_string(template).render(
        record=record,
        start=record.events_of(Start)[0],
        sandbox=next(iter(record.events_of(SandboxReady)), None),
        duration=record.events[-1].time.timestamp() - record.events[0].time.timestamp(),
        steps={step: list(group) for step, group in itertools.groupby(events, lambda e: e.step)},
    )


def _runs(events: list[Event]) -> Iterator[tuple[str, Iterator[Event]]]:
    """Neighbours of one kind. Tool calls, approvals and accesses share a table."""
    shown = (event for event in events if event.kind != "output")
    return itertools.groupby(shown, lambda one: "tool" if one.kind in _ROWS else one.kind)


def _files(value: Any) -> Iterator[markupsafe.Markup]:
    """A picture is shown, and any other file is offered as a download of no type."""
    for one in itertools.islice(media(value), _MAX_FILES):
        file = one if isinstance(one, File) else from_image(one)
        if file.size > _MAX_FILE:
            continue
        if file.mime in MAGIC:
            yield markupsafe.Markup(media_html(file.mime, file.data))
        else:
            link = markupsafe.Markup('<div><a download="{0}" href="{1}">Save {0}</a></div>')
            yield link.format(file.name, data_url("application/octet-stream", file.data))


def _inert(value: Any) -> Any:
    return value if isinstance(value, markupsafe.Markup) else printable(str(value))


def _python(code: str) -> markupsafe.Markup:
    html = pygments.highlight(printable(code), PythonLexer(), HtmlFormatter(nowrap=True))
    return markupsafe.Markup(html)
