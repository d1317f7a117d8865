"""What one run may spend."""

from __future__ import annotations

import math
from dataclasses import dataclass

from codeact_harness.common import parse_duration, positive, whole_number


@dataclass(frozen=True, init=False)
class Budget:
    """Limits for one run. Once any is spent, one last call asks the model for its answer.

        CodeAct(budget=Budget(time="5m", tokens=50_000))

    Args:
        time: Seconds, or text such as "5m". Whatever is under way then is stopped.
        tokens: Prompt and completion tokens together.
        cost: US dollars. The run raises `ModelError` if the model's price is unknown.
    """

    time: float | None
    tokens: int | None
    cost: float | None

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
