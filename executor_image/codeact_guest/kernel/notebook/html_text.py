"""What a page says, as plain text."""

from collections import Counter
from html.parser import HTMLParser

_BLOCKS = {"p", "div", "br", "tr", "li", "pre", "caption", "table", *(f"h{n}" for n in range(1, 7))}
_UNSEEN = {"title", "script", "style"}
_MARKS = {"sup": "^", "sub": "_"}  # or ten cubed would read as 103


def text_of(html: str) -> str:
    reader = _Reader()
    reader.feed(html)
    reader.close()
    reader.end_line()
    return "\n".join(reader.lines)


class _Reader(HTMLParser):
    """A merged cell leaves empty ones, so that each value stays under its heading."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._pieces: list[str] = []
        self._open: Counter[str] = Counter()
        self._row = self._column = 0
        self._taken_until: dict[int, int] = {}

    def end_line(self) -> None:
        text = "".join(self._pieces)
        self._pieces = []
        if text.strip():
            self.lines.append(text.strip("\n") if self._open["pre"] else " ".join(text.split()))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _BLOCKS:
            self.end_line()
        self._open[tag] += 1
        self._pieces.append(_MARKS.get(tag, ""))
        if tag == "table":
            self._taken_until.clear()
        elif tag == "tr":
            self._row += 1
            self._column = 0
        elif tag in ("td", "th"):
            self._start_cell(*(_span(dict(attrs).get(name)) for name in ("rowspan", "colspan")))

    def handle_endtag(self, tag: str) -> None:
        if tag in _BLOCKS:
            self.end_line()
        self._open[tag] = max(0, self._open[tag] - 1)

    def handle_data(self, data: str) -> None:
        if not any(self._open[tag] for tag in _UNSEEN):
            self._pieces.append(data)

    def _start_cell(self, rows: int, columns: int) -> None:
        start = self._column
        while self._taken_until.get(self._column, 0) > self._row:
            self._column += 1
        self._pieces.append(" | " * (self._column - start + 1))
        covered = range(self._column, self._column + columns)
        self._taken_until.update(dict.fromkeys(covered, self._row + rows))
        self._column += 1


def _span(value: str | None) -> int:
    return max(1, int(value)) if value and value.isdecimal() and len(value) < 4 else 1
