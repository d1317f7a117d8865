"""Ranks tools for a query, by SQLite's full-text search."""

import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Sequence

_MAX_QUERY = 50
_MAX_TEXT = 2000
# Each has a table of its own, or a long description would count against a name that matches.
_WEIGHTS = {"name": 1.0, "summary": 0.5, "rest": 0.3}
_SYNONYM_WEIGHT = 0.6
# The authors of tools choose among these at will.
_SYNONYMS = [
    line.split()
    for line in (
        "create make new add insert register",
        "get read fetch retrieve download describe show view lookup",
        "list show all which enumerate",
        "find search query filter lookup",
        "update change edit modify set put",
        "put write upload store save",
        "delete remove drop destroy erase",
        "run start invoke execute call launch",
        "stop cancel abort terminate",
        "send publish post",
    )
]
_STOP_WORDS = (
    "a an and are at be by do for from how i in is it me my of on or some that the to with"
)
# Scripts that put no space between words are matched a character at a time.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def words(text: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", text).lower())


class Index:
    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each is a name, a description and any other text."""
        self._lock = threading.Lock()
        self._tools = sqlite3.connect(":memory:", check_same_thread=False)
        self._names = []
        rows = []
        for name, description, other in entries:
            summary, *rest = re.split(r"(?<=[.!?])\s|\n\n", description[:_MAX_TEXT], maxsplit=1)
            self._names.append(name)
            rows.append((name, summary, " ".join([*rest, other[:_MAX_TEXT]])))
        for at, table in enumerate(_WEIGHTS):
            self._tools.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, tokenize=porter)")
            texts = ((number, " ".join(words(row[at]))) for number, row in enumerate(rows))
            self._tools.executemany(f"INSERT INTO {table} (rowid, text) VALUES (?, ?)", texts)

    def search(self, query: str, limit: int) -> Sequence[str]:
        given = set(words(query[:_MAX_TEXT])[:_MAX_QUERY])
        given = given.difference(_STOP_WORDS.split()) or given
        alike = {word for group in _SYNONYMS if given.intersection(group) for word in group}
        searches = [(table, given, weight) for table, weight in _WEIGHTS.items()]
        scores: Counter[int] = Counter()
        with self._lock:
            for table, wanted, weight in [*searches, ("name", alike - given, _SYNONYM_WEIGHT)]:
                match = " OR ".join(f'"{word}"' for word in sorted(wanted)) or '""'
                found = self._tools.execute(f"SELECT rowid, rank FROM {table}(?)", (match,))
                scores.update({number: -rank * weight for number, rank in found})
        return [self._names[number] for number, _ in scores.most_common(limit)]

    def __del__(self) -> None:
        self._tools.close()
