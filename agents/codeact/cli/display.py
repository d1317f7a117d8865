"""Shows a run in a terminal. Text from a model or a guest is never obeyed."""

import contextlib
import json
import os
import re
import textwrap
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import pygments
from pygments.formatters import TerminalFormatter
from pygments.lexers import PythonLexer

from codeact import events
from codeact.prompting.observations import MAX_OBSERVATION, Observer
from codeact_harness.common import printable
from codeact_harness.policy import is_within
from codeact_proto.preview import preview

_JSON_VERSION = 1
_STYLES = {"bold": 1, "faint": 2, "red": 31, "green": 32}


def print_json(fields: Mapping[str, Any]) -> None:
    print(json.dumps({"version": _JSON_VERSION, **fields}), flush=True)


class Screen:
    """Writes whole lines, or output behind a margin, and only ever printable text."""

    def __init__(
        self,
        stream: TextIO,
        write_paths: Mapping[str, Path] | None = None,
        max_observation: int = MAX_OBSERVATION,
    ) -> None:
        self._observer = Observer(max_observation)
        self._write_paths = write_paths or {}
        self._stream = stream
        self._has_colour = (
            stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self._mid_line = False
        self._live: _LiveReply | None = None
        self._held: list[events.Event] | None = None
        self._lock = threading.Lock()

    def line(self, text: str, style: str = "", indent: str = "") -> None:
        self._write_line(self._styled(textwrap.indent(printable(text), indent), style))

    def code(self, code: str) -> None:
        code = printable(code)
        if self._has_colour:
            code = pygments.highlight(code, PythonLexer(), TerminalFormatter()).removesuffix("\n")
        margin = self._styled("  | ", "faint")
        self._write_line("\n".join(margin + line for line in code.split("\n")))

    def output(self, text: str, style: str = "", margin: str = "  > ") -> None:
        """With a margin, so that a guest cannot pass its words off as ours."""
        for line in filter(None, re.split("(?<=\n)", printable(text))):
            lead = "" if self._mid_line else self._styled(margin, "faint")
            self._stream.write(lead + self._styled(line, style))
            self._mid_line = not line.endswith("\n")
        self._stream.flush()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Events wait meanwhile, so that a step's output cannot push a question off the screen."""
        with self._lock:
            self.end_line()
            self._stream.flush()
            self._held = held = list[events.Event]()
        try:
            yield
        finally:
            with self._lock:
                self._held = None
                for event in held:
                    self._show(event)

    def show(self, event: events.Event) -> None:
        with self._lock:
            if self._held is None:
                self._show(event)
            else:
                self._held.append(event)

    def _show(self, event: events.Event) -> None:
        match event:
            case events.Delta():
                if not self._live or self._live.attempt != event.attempt or self._live.is_over:
                    again = self._live and not self._live.is_over
                    self.line(f"\nStep {event.step}" + (", again" if again else ""), "bold")
                    self._live = _LiveReply(self, event.attempt)
                self._live.add(event)
            case events.ModelCall() if self._live and not self._live.is_over:
                self._live.end()
            case events.Action():
                live = self._live
                self._live = None
                if not live:
                    self.line(f"\nStep {event.step}", "bold")
                if event.thought and not live:
                    self.line(event.thought, indent="  ")
                if event.code and not (live and live.has_shown(event.code)):
                    self.code(event.code)
            case events.Output():
                self.output(event.text, "red" if event.stream == "stderr" else "")
            case events.ToolUse():
                self.line(f"{event} -> {event.error or preview(event.result, 200)}", "faint", "  ")
            case events.Access(door="network", details={"allowed": True, "target": target}):
                self.line(f"reached {target}", "faint", "  ")
            case events.Access(details={"action": "write_back", "path": path, "error": None}):
                for guest, host in self._write_paths.items():
                    if is_within(path, guest):
                        self.line(f"saved {host}{path.removeprefix(guest)}", "faint", "  ")
            case events.Observation(entry=entry):
                # What was printed has been shown already.
                rest = entry.observation
                if result := entry.result:
                    more = rest.removeprefix(self._observer.whole(result))
                    rest = self._observer.beside_streams(result) + more
                if rest := rest.strip("\n"):
                    self.end_line()
                    self.output(rest + "\n", "red" if entry.result and entry.result.error else "")
            case events.SandboxReady():
                for note in event.notes:
                    self.line(note, "faint")
            case events.Shortened():
                self.line("The conversation was shortened to fit the model.", "faint")
            case events.End(prediction=prediction, usage=usage) if prediction:
                cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
                cached = f" ({usage.cached_tokens} cached)" if usage.cached_tokens else ""
                early = prediction.stop_reason != "final_answer"
                why = f" Stopped by {prediction.stop_reason}." if early else ""
                self.line(
                    f"\nCalls: {usage.calls}, tokens: {usage.total_tokens}{cached}{cost}.{why}",
                    "faint",
                )

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and self._has_colour else text

    def end_line(self) -> None:
        self._stream.write("\n" * self._mid_line)
        self._mid_line = False

    def _write_line(self, text: str) -> None:
        self.end_line()
        print(text, file=self._stream, flush=True)


class _LiveReply:
    """Shows prose as it comes, and what is in a fence a line at a time, as code."""

    def __init__(self, screen: Screen, attempt: int) -> None:
        self.attempt = attempt
        self.is_over = False
        self._screen = screen
        self._line = ""
        self._shown = 0
        self._code: list[str] = []
        self._in_fence = False

    def add(self, delta: events.Delta) -> None:
        self._screen.output(delta.reasoning, "faint", "  ")
        for piece in re.split("(?<=\n)", delta.text):
            if piece and not self._line:
                self._screen.end_line()
            self._line += piece
            self._show(is_whole=piece.endswith("\n"))

    def end(self) -> None:
        self._show(is_whole=bool(self._line))
        self.is_over = True

    def has_shown(self, code: str) -> bool:
        return code.split() == "\n".join(self._code).split()

    def _show(self, *, is_whole: bool) -> None:
        line = self._line
        if "```".startswith(line.strip()[:3]) and not (is_whole and "```" not in line):
            self._in_fence ^= is_whole  # until it is whole, it may turn out to be a fence
        elif not self._in_fence:
            self._screen.output(line[self._shown :], "", "  ")
            self._shown = len(line)
        elif is_whole:
            self._code.append(line)
            self._screen.code(line.rstrip("\r\n"))
        if is_whole:
            self._line = ""
            self._shown = 0
