"""Sentences that wait for the next result."""

import threading
from collections.abc import Iterable

from codeact_harness.common import printable

# A step may be refused thousands of times, and the model needs to hear only the gist.
_MAX_NOTES = 10
_MAX_WITH_PRIORITY = 30
_MAX_LENGTH = 1000


class Notes:
    def __init__(self) -> None:
        self._notes: dict[str, bool] = {}  # and whether a program's result has had it
        self._events: set[str] = set()
        self._more = 0
        self._lock = threading.Lock()

    def add(self, note: str, *, has_priority: bool = False, is_event: bool = False) -> None:
        """A note with priority is not crowded out by others, and is bounded by its maker.

        An event concerns only the step or the program that caused it.
        """
        note = printable(note if has_priority else note[:_MAX_LENGTH])
        with self._lock:
            room = _MAX_WITH_PRIORITY if has_priority else _MAX_NOTES
            if note not in self._notes and len(self._notes) >= room:
                self._more += 1
                return
            self._notes[note] = False
            if is_event:
                self._events.add(note)

    def discard(self, notes: Iterable[str]) -> None:
        with self._lock:
            for note in notes:
                self._notes.pop(note, None)

    def take(self) -> tuple[str, ...]:
        with self._lock:
            notes = _with_count(self._notes, self._more)
            self._notes = {}
            self._more = 0
            self._events.clear()
        return notes

    def take_for_program(self, *, in_step: bool) -> tuple[str, ...]:
        """Those that the running step or the next one must hear of stay for it."""
        with self._lock:
            notes = [note for note, is_told in self._notes.items() if not is_told]
            more = self._more
            self._notes = {
                note: True for note in self._notes if in_step or note not in self._events
            }
            if not in_step:
                self._events = set()
                self._more = 0
        return _with_count(notes, more)


def _with_count(notes: Iterable[str], more: int) -> tuple[str, ...]:
    return (*notes, f"There were {more} more such problems.") if more else tuple(notes)
