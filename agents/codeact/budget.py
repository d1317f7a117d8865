"""What one run may spend."""

import math
from dataclasses import dataclass

from codeact_harness.common import parse_duration, positive, whole_number


@dataclass(frozen=True, init=False)
class Budget:
    """Once any is spent, no further turn starts, and one last call extracts the answer."""

    time: float | None
    """Seconds, or text such as "5m". Whatever is under way then is stopped."""
    tokens: int | None
    cost: float | None
    """US dollars."""

    def __init__(
        self,
        *,
        time: float | str | None = None,
        tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        vars(self).update(
            time=positive("time", time, parse_duration),
            tokens=positive("tokens", tokens, whole_number),
            cost=positive("cost", cost, _dollars),
        )


def _dollars(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r:.60} is not a number of dollars")
    return float(value)
