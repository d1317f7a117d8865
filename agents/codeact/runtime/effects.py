"""What the agents' loops share.

A loop does no I/O. It yields what it needs, and is sent the outcome. It also yields its events.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from codeact.errors import ContextWindowError, NoAnswerError
from codeact.events import Event, Shortened
from codeact.llm import prompts
from codeact.llm.base import Message, Reply
from codeact.llm.extraction import extract_outputs
from codeact.llm.transcript import Transcript
from codeact.prediction import StopReason
from codeact.signatures.validation import Fields

Result = TypeVar("Result")


@dataclass(frozen=True)
class NextTurn:
    """Answered with whether the budget allows one."""


@dataclass(frozen=True)
class AskModel:
    """Answered with a Reply, a ContextWindowError, or None if time ran out."""

    messages: list[Message]
    tools: Sequence[Any] = ()
    is_last: bool = False
    goes_on: bool = False


@dataclass(frozen=True)
class CanSee:
    """Answered with whether the model can be shown images."""


@dataclass(frozen=True)
class RunCode:
    """Answered with a StepResult and its tools' failures, or with None if time is up."""

    code: str


@dataclass(frozen=True)
class CallTool:
    """Answered with the result and the failure, of which one is None."""

    name: str
    arguments: Mapping[str, Any]


Request = NextTurn | AskModel | CanSee | RunCode | CallTool | Event
Steps = Generator[Request, Any, Result]
Ending = tuple[dict[str, Any], StopReason]
Loop = Steps[Ending]


def ask(
    transcript: Transcript, closing: str = "", tools: Sequence[Any] = (), *, is_last: bool = False
) -> Steps[Reply | None]:
    """Return None if the budget is spent, which the last call may pass."""
    if not (is_last or (yield NextTurn())):
        return None
    while True:
        outcome = yield AskModel(transcript.messages(closing), tools, is_last, not closing)
        if not isinstance(outcome, ContextWindowError):
            return cast(Reply | None, outcome)
        if not transcript.shorten():
            raise outcome
        yield Shortened()


def last_pass(transcript: Transcript, fields: Fields, why: StopReason, attempts: int = 1) -> Loop:
    """Have the model state the outputs, from what it has seen."""
    request, correction = prompts.extraction_prompt(fields, why), ""
    for _ in range(attempts):
        reply = yield from ask(transcript, request + correction, is_last=True)
        assert reply
        try:
            return extract_outputs(reply, fields), why
        except ValueError as error:
            problem, correction = error, prompts.INVALID.format(problem=error)
    remedy = {
        "max_iters": "Raise max_iters",
        "budget": "Raise the budget",
        "final_answer": "Describe the outputs more fully",
    }[why]
    raise NoAnswerError(
        f"The model gave no valid answer: {problem}. {remedy}, or read this error's `history` to "
        "see where it got stuck."
    )
