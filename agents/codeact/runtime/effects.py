"""What the agents' loops share.

A loop does no I/O. It yields what it needs, and is sent the outcome. It also yields its events.
"""

import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from codeact.errors import ContextWindowError, ModelError, NoAnswerError
from codeact.events import Event, Shortened
from codeact.messages import Message, Reply
from codeact.prediction import StopReason
from codeact.prompting import images, previews, prompts
from codeact.prompting.transcript import Transcript
from codeact.replies.extraction import extract_outputs, has_no_answer
from codeact.signatures.validation import Fields

Result = TypeVar("Result")

# In characters: more than a model takes, and little enough to be saved.
_MAX_EARLIER = 4_000_000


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
    ends_with_code: bool = False
    """Whatever follows the reply's first Python block will be dropped."""


@dataclass(frozen=True)
class CanSee:
    """Answered with whether the model can be shown images."""


@dataclass(frozen=True)
class LacksInputs:
    """Answered with whether the next step will have to set the inputs."""


@dataclass(frozen=True)
class ListVariables:
    """Answered with what each variable of a conversation held after its last call."""


@dataclass(frozen=True)
class RunCode:
    """Answered with a StepResult and notes on its tool calls, or with None if time is up."""

    code: str


@dataclass(frozen=True)
class CheckOutputs:
    """Answered with what `check` returns, or with its ValueError. It may fetch files."""

    check: Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class CallTool:
    """Answered with the result and the failure, of which one is None, or with None if it waits."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Pause:
    """Ends the run, whose turn has calls that wait for approval."""


Request = (
    NextTurn
    | AskModel
    | CanSee
    | LacksInputs
    | ListVariables
    | RunCode
    | CheckOutputs
    | CallTool
    | Pause
    | Event
)
Steps = Generator[Request, Any, Result]
Ending = tuple[dict[str, Any], StopReason]
Loop = Steps[Ending]


def ask(
    transcript: Transcript,
    closing: str = "",
    tools: Sequence[Any] = (),
    *,
    is_last: bool = False,
    ends_with_code: bool = False,
) -> Steps[Reply | None]:
    """Return None if the budget is spent, which the last call may pass."""
    if not is_last:
        is_allowed = yield NextTurn()
        if not is_allowed:
            return None
    while True:
        while transcript.earlier_size > _MAX_EARLIER:
            yield from _shorten(transcript)
        messages = transcript.messages(closing, offers_tools=bool(tools))
        outcome = yield AskModel(messages, tools, is_last, not closing, ends_with_code)
        if not isinstance(outcome, ContextWindowError):
            return cast(Reply | None, outcome)
        is_shorter = yield from _shorten(transcript)
        if not is_shorter:
            raise outcome


def _shorten(transcript: Transcript) -> Steps[bool]:
    calls = len(transcript.earlier)
    if not transcript.shorten():
        return False
    if len(transcript.earlier) < calls:
        variables = yield ListVariables()
        transcript.remind(prompts.reminder(variables))
    yield Shortened()
    return True


def show_inputs(
    transcript: Transcript, inputs: Mapping[str, Any], *, has_code: bool
) -> Steps[None]:
    """Attach their images. Without code, a model that cannot see them has nothing to go by."""
    pictures = images.pictures(previews.media(inputs))
    if not pictures:
        return
    can_see = yield CanSee()
    shown = images.of_inputs(pictures) if can_see else images.Shown((), images.CANNOT_SEE)
    if len(shown.parts) < len(pictures) and not has_code:
        raise ModelError(
            f"Only {len(shown.parts)} of the {len(pictures)} input images can be shown: the model "
            f"must be able to see (LM(..., vision=True) says so), and takes {images.MAX_INPUTS}. "
            "Scaling one down needs pillow."
        )
    transcript.attach(shown)


def answer_in_prose(fields: Fields, name: str, text: str) -> Steps[dict[str, Any] | ValueError]:
    """The other outputs get their defaults, or else None."""
    without_default = [field.name for field in fields.outputs if field.info.is_required()]
    outputs = {**dict.fromkeys(without_default), name: text}
    checked = yield CheckOutputs(functools.partial(fields.check_outputs, (), outputs))
    return cast(dict[str, Any] | ValueError, checked)


def last_pass(transcript: Transcript, fields: Fields, why: StopReason, attempts: int = 1) -> Loop:
    """Have the model state the outputs, from what it has seen."""
    request = prompts.extraction_prompt(fields, why)
    correction = ""
    for _ in range(attempts):
        reply = yield from ask(transcript, request + correction, is_last=True)
        assert reply
        if why != "final_answer" and has_no_answer(reply, fields):
            raise no_answer("it said that it had not found one", why)
        outputs = yield CheckOutputs(functools.partial(extract_outputs, reply, fields))
        if not isinstance(outputs, ValueError):
            return outputs, why
        problem = str(outputs)
        correction = prompts.INVALID.format(problem=problem)
    raise no_answer(problem, why)


def no_answer(problem: str, why: StopReason) -> NoAnswerError:
    remedy = {
        "max_iters": "Raise max_iters",
        "budget": "Raise the budget",
        "final_answer": "Describe the outputs more fully",
    }[why]
    return NoAnswerError(
        f"The model gave no valid answer: {problem}. {remedy}, or read this error's `history` to "
        "see where it got stuck."
    )
