"""Who is to die when memory runs out: a costly checkpoint, then the step, and never we.

A checkpoint keeps each page that the worker has since changed or freed. Linux kills the process
whose resident size and score add up to most. So the checkpoint gets the score that puts it level
with a worker that has all the memory but what a checkpoint may cost. Then the choice is right
however late we look.
"""

from codeact_guest.control import NEVER_COSTLY, anonymous_memory, set_oom_score
from codeact_guest.linux import confinement, procfs

_FIRST = 1000
# A step's processes count as this much larger than they are, which is more than we ever take.
_STEP_LEAD = 128 << 20
# Asking what a checkpoint holds walks all its pages, so it is done only as a full guest changes.
_FULLNESS = 0.6
_STRIDE = 8 << 20
# In this time a step can free much of the memory, but change no more than a few megabytes.
_FRESH = 0.001


class Ranking:
    def __init__(self, limit: int) -> None:
        self._limit = max(limit, 1)
        self.own_score = confinement.oom_score()
        self.step_score = min(_FIRST, self.own_score + max(1, self._points(_STEP_LEAD)))
        self._looked_at = 0

    def rank(self, worker: int, checkpoint: int, age: float) -> bool:
        """Return whether the checkpoint should give way to the step."""
        size = anonymous_memory(checkpoint)
        # A quarter of the room that steps have is enough for what their imports change.
        may_cost = max(NEVER_COSTLY, (self._limit - size) // 4)
        if size <= may_cost:
            self._looked_at = 0
            set_oom_score(checkpoint, self.own_score)
            return False

        self._looked_at = confinement.pinned_memory()
        workers = anonymous_memory(worker)
        held = max(0, size - workers) if age < _FRESH else confinement.private_memory(checkpoint)
        if held > may_cost:
            return self._rank_costly(worker, checkpoint, held)
        largest = workers + held + self._limit - self._looked_at
        score = self.step_score + self._points(largest - may_cost - size)
        set_oom_score(checkpoint, max(self.own_score, min(_FIRST, score)))
        return False

    def is_stale(self) -> bool:
        """Files and other processes take memory too, and move the point of balance."""
        if not self._looked_at or confinement.used_memory() < self._limit * _FULLNESS:
            return False
        return abs(confinement.pinned_memory() - self._looked_at) >= _STRIDE

    def _rank_costly(self, worker: int, checkpoint: int, held: int) -> bool:
        if procfs.is_dying(worker):  # And so it leaves all that they shared to the checkpoint.
            return False
        yet_to_fill = _untouched_memory(worker) - _untouched_memory(checkpoint)
        if self._looked_at - held + yet_to_fill > self._limit:
            # The step has already asked for more than there is, so it is the step that must go.
            set_oom_score(checkpoint, self.own_score)
            set_oom_score(worker, _FIRST)
            return False
        set_oom_score(checkpoint, _FIRST)
        has_little_room_above = self.step_score > _FIRST // 2
        set_oom_score(worker, self.own_score if has_little_room_above else self.step_score)
        return True

    def _points(self, size: int) -> int:
        return size * _FIRST // self._limit


def _untouched_memory(pid: int) -> int:
    return procfs.mapped_memory(pid) - anonymous_memory(pid)
