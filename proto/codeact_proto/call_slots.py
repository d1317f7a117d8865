"""How many tool calls a step may have in flight. The guest waits by it, and the host checks."""

from collections.abc import Mapping

from codeact_proto import CHUNK_SIZE

# So many may each hold a whole value in the host's memory. More must be small.
MAX_LARGE_CALLS = 8


class CallSlots:
    """Tools share `limit` slots. Those whose own limit is higher have slots apart from these.

    Any part of an allowed set of calls is allowed, so the two sides agree in whatever order they
    see calls begin and end.
    """

    def __init__(self, limit: int, own_limits: Mapping[str, int], max_transfer: int) -> None:
        self._limits = {name: own for name, own in own_limits.items() if own > limit}
        self._most_apart = max(self._limits.values(), default=0)
        self._limits[""] = limit
        self._room = max(CHUNK_SIZE, max_transfer // MAX_LARGE_CALLS)
        self._counts = dict.fromkeys(self._limits, 0)
        self._count = self._size = 0

    def group(self, name: str) -> str:
        """Calls of one group wait for the same slots."""
        return name if name in self._limits else ""

    def take(self, name: str, size: int) -> bool:
        group = self.group(name)
        counts = self._counts
        if (
            counts[group] >= self._limits[group]
            or (group and self._count - counts[""] >= self._most_apart)
            or (self._count >= MAX_LARGE_CALLS and self._size + size > self._room)
        ):
            return False
        self._add(name, 1, size)
        return True

    def release(self, name: str, size: int) -> None:
        self._add(name, -1, -size)

    def _add(self, name: str, count: int, size: int) -> None:
        self._counts[self.group(name)] += count
        self._count += count
        self._size += size
