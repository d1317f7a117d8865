"""What a task is, and how an answer to it is graded."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["right", "wrong", "unanswered"]

# Questions ask for two decimals, and there is more than one way to round a half.
_TOLERANCE = 0.0101
_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


@dataclass(frozen=True)
class SubAgent:
    name: str
    signature: str
    instructions: str


@dataclass(frozen=True)
class Task:
    name: str
    question: str
    expected: int | float | str
    """Computed from the task's data. Its type is the type that the agent is asked for."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    tools: Callable[[], Sequence[Callable[..., Any]]] = list
    """Called for each run, since some tools have state."""
    earlier_questions: Sequence[str] = ()
    """Asked first, in the same conversation. Their answers are not graded."""
    skills: Path | None = None
    sub_agent: SubAgent | None = None

    @property
    def needs_codeact(self) -> bool:
        return bool(self.skills or self.sub_agent)


def grade(answer: object, expected: int | float | str) -> Verdict:
    """One rule for all agents, which is generous to those that answer in prose.

    An answer that states the expected value anywhere is right. One line that states something
    else is wrong. Anything else, such as a page of musing, leaves the task unanswered.
    """
    text = "" if answer is None else str(answer).strip()
    if isinstance(expected, str):
        states_a_value = bool(text)
        is_right = re.search(rf"(?<!\w){re.escape(expected)}(?!\w)", text, re.IGNORECASE)
    else:
        numbers = [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
        states_a_value = bool(numbers)
        is_right = any(
            math.isclose(number, expected, rel_tol=0, abs_tol=_TOLERANCE) for number in numbers
        )
    if is_right:
        return "right"
    if states_a_value and "\n" not in text:
        return "wrong"
    return "unanswered"
