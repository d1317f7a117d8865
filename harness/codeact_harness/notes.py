"""Sentences that wait for the next result."""

import threading

from codeact_harness.common import printable

# A step may be refused thousands of times, and the model needs to hear only the gist.
_MAX_NOTES = 10
_MAX_LENGTH = 1000


class Notes:
    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self._more = 0
        self._lock = threading.Lock()

    def add(self, note: str, *, is_list: bool = False) -> None:
        """A list of files is not crowded out by other notes, and is bounded by its maker."""
        note = printable(note if is_list else note[:_MAX_LENGTH])
        with self._lock:
            if note in self._notes or len(self._notes) < _MAX_NOTES * (1 + 2 * is_list):
                self._notes[note] = None
            else:
                self._more += 1

    def take(self) -> tuple[str, ...]:
        with self._lock:
            notes, more, self._notes, self._more = self._notes, self._more, {}, 0
        return (*notes, f"There were {more} more such problems.") if more else tuple(notes)
