"""A run as one HTML page, in which nothing can run or fetch."""

import importlib.resources
import itertools
import json
from collections.abc import Iterator
from typing import Any

import jinja2
import markupsafe
import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from codeact.events import Event, SandboxReady, Start
from codeact.prompting.previews import media
from codeact.records.loading import RunRecord, runs_within
from codeact_harness.common import data_url, media_html, printable
from codeact_harness.file import File, from_image
from codeact_harness.results import MAGIC
from codeact_proto.preview import preview

_MAX_FILES = 20
_MAX_FILE = 10 << 20
_MAX_SHOWN = 20_000
# Of a long text, so many lines or characters stay in view at each end. The rest can be unfolded.
_END_LINES = 12
_END_CHARACTERS = 1200
# Text with a longer line is prose or data, and wraps. Other text may be a table, and scrolls.
_WIDEST_TABLE = 240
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
        steps=_steps,
        sub_runs=runs_within,
        shown=_shown,
        folded=_folded,
        content=_content,
        seconds=lambda seconds: f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms",
        dollars=lambda cost: "unknown" if cost is None else f"${cost:.4f}",
    )
    pages.tests["table"] = _is_table
    template = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return pages.from_string(template).render(
        record=record,
        start=record.events_of(Start)[0],
        sandbox=next(iter(record.events_of(SandboxReady)), None),
        duration=record.events[-1].time.timestamp() - record.events[0].time.timestamp(),
    )


def _steps(record: RunRecord) -> dict[int, list[Event]]:
    events = sorted(record.events, key=lambda event: event.step)
    return {step: list(group) for step, group in itertools.groupby(events, lambda one: one.step)}


def _shown(value: Any) -> str:
    if not isinstance(value, str):
        return preview(value, _MAX_SHOWN)
    if len(value) <= _MAX_SHOWN:
        return value
    return f"{value[:_MAX_SHOWN]}\n[Cut here. The record has all {len(value):,} characters.]"


def _folded(text: str) -> tuple[str, str, str]:
    """Its start, its middle and its end. A short text is all start."""
    lines = text.splitlines(keepends=True)
    start = "".join(lines[:_END_LINES])[:_END_CHARACTERS]
    end = "".join(lines[-_END_LINES:])[-_END_CHARACTERS:]
    if len(text) <= 1.5 * (len(start) + len(end)):
        return text, "", ""
    return start, text[len(start) : -len(end)], end


def _is_table(text: str) -> bool:
    lines = text.splitlines()
    return len(lines) > 1 and max(map(len, lines)) <= _WIDEST_TABLE


def _content(message: dict[str, Any]) -> str:
    """A message's text, and then its other fields, such as tool calls, as JSON."""
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [str(part.get("text", part) if isinstance(part, dict) else part) for part in parts]
    others = {key: value for key, value in message.items() if key not in ("role", "content")}
    if others:
        texts.append(json.dumps(others, indent=1, ensure_ascii=False))
    return "\n".join(texts)


def _runs(events: list[Event]) -> Iterator[tuple[str, Iterator[Event]]]:
    """Neighbours of one kind. Tool calls, approvals and accesses share a list."""
    shown = (event for event in events if event.kind not in ("output", "nested"))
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
