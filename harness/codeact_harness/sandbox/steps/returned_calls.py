"""Holds a step's tool results for as long as the step may yet fail."""

from codeact_harness.tools.call import Call
from codeact_harness.tools.finished_calls import FINISHED_CALLS, Record

_MAX_HELD = 32 << 20
# After an ordinary error, so few are not worth a sentence, nor the place of an earlier step's.
_FEW = 5


class ReturnedCalls:
    def __init__(self, max_transfer: int) -> None:
        self._room = min(_MAX_HELD, max_transfer // 4)
        self._held: dict[int, Call] = {}
        self._dropped = 0

    def add(self, number: int, call: Call) -> None:
        self._held[number] = call

    def discard(self, number: int) -> None:
        """Its result could not be sent."""
        self._held.pop(number, None)

    def charge(self, number: int, size: int) -> None:
        """A call's size is known only once its reply has been encoded."""
        if size <= self._room:
            self._room -= size
        elif self._held.pop(number, None):
            self._dropped += 1

    def hand_over(self, records: list[Record], *, was_stopped: bool) -> list[str]:
        """Put them in the place of an earlier failure's. Return a note that says so."""
        calls = [call for _, call in sorted(self._held.items())]
        if not (self._dropped or len(calls) > _FEW or (calls and was_stopped)):
            return []
        records[:] = (
            {"name": one.name, "args": one.args, "kwargs": dict(one.kwargs), "result": one.result}
            for one in calls
        )
        note = (
            f"{FINISHED_CALLS}() gives the {len(calls)} that returned, without calling again: a "
            "list of dicts with name, args, kwargs and result."
        )
        return [f"{note} {self._dropped} more were too large to keep." if self._dropped else note]
