"""The results of a failed step's tool calls, so that a later step need not make them again."""

import contextvars
from typing import Any

FINISHED_CALLS = "finished_calls"

Record = dict[str, Any]
of_this_sandbox: contextvars.ContextVar[list[Record]] = contextvars.ContextVar(FINISHED_CALLS)


def finished_calls() -> list[dict[str, Any]]:
    """The tool calls that had returned when a step last failed: name, args, kwargs and result."""
    return list(of_this_sandbox.get([]))
