"""Who is to die when memory runs out: a costly checkpoint, then the step, and never we.

A parked copy keeps each page that the worker has since changed or freed. Linux kills the process
whose resident size and score add up to most. So the copy gets the score that puts it level with a
worker that has all the memory but `COSTLY`. Then the choice is right however late we look.
"""

from codeact_guest.control import COSTLY, anonymous_memory, set_oom_score
from codeact_guest.linux import confinement, procfs

_FIRST = 1000
# A step's processes count as this much larger than they are, which is more than we ever take.
_STEP_LEAD = 128 << 20
# Asking what the copy holds walks all its pages, so it is done only as a full guest changes.
_FULLNESS, _STRIDE = 0.6, 8 << 20
# In this time a step can free much of the copy's memory, but change no more than a few megabytes.
_FRESH = 0.001


class Ranking:
    def __init__(self, limit: int) -> None:
        self._limit = max(limit, 1)
        self.own_score = confinement.oom_score()
        self.step_score = min(_FIRST, self.own_score + max(1, self._points(_STEP_LEAD)))
        self._looked_at = 0

    def rank(self, worker: int, copy: int, age: float) -> bool:
        """Return whether the copy is costly by now."""
        if (size := anonymous_memory(copy)) <= COSTLY:  # and so it can never be
            self._looked_at = 0
            set_oom_score(copy, self.own_score)
            return False
        self._looked_at = confinement.pinned_memory()
        workers = anonymous_memory(worker)
        held = max(0, size - workers) if age < _FRESH else confinement.private_memory(copy)
        if held > COSTLY:
            if procfs.is_dying(worker):  # and so leaves all that they shared to the copy
                return False
            set_oom_score(copy, _FIRST)
            if self.step_score > _FIRST // 2:  # there is little room above it
                set_oom_score(worker, self.own_score)
            return True
        largest = workers + held + self._limit - self._looked_at
        score = self.step_score + self._points(largest - COSTLY - size)
        set_oom_score(copy, max(self.own_score, min(_FIRST, score)))
        return False

    def is_stale(self) -> bool:
        """Files and other processes take memory too, and move the point of balance."""
        if not self._looked_at or confinement.used_memory() < self._limit * _FULLNESS:
            return False
        return abs(confinement.pinned_memory() - self._looked_at) >= _STRIDE

    def _points(self, size: int) -> int:
        return size * _FIRST // self._limit
