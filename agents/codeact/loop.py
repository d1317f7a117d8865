"""The CodeAct loop, free of I/O. It yields what it needs done, and is sent the outcome."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

from codeact import prompts
from codeact.errors import NoAnswerError
from codeact.extraction import extract_outputs
from codeact.model import Message, Reply
from codeact.prediction import HistoryEntry, Prediction, Usage
from codeact.replies import parse_reply
from codeact.signature import Fields
from codeact_harness.results import StepResult


@dataclass(frozen=True)
class AskModel:
    """Answered with a Reply."""

    messages: list[Message]
    images: list[dict[str, Any]]
    """Of the last step, for a model that can see."""

    def for_model(self, sees: Callable[[], bool]) -> list[Message]:
        if not self.images or not sees():
            return self.messages
        *earlier, last = self.messages
        return [
            *earlier,
            {**last, "content": [{"type": "text", "text": last["content"]}, *self.images]},
        ]


@dataclass(frozen=True)
class RunCode:
    """Answered with a StepResult."""

    code: str
    variables: Mapping[str, Any] | None


Loop = Generator[AskModel | RunCode, Any, Prediction]


def codeact_loop(
    system: str, fields: Fields, inputs: Mapping[str, Any], *, max_iters: int, keeps_state: bool
) -> Loop:
    messages = [_say("system", system), _say("user", prompts.task_prompt(fields, inputs))]
    history: list[HistoryEntry] = []
    usage = Usage()
    call = prompts.answer_call(fields)
    inputs_are_set = False
    result: StepResult | None = None

    for step in range(1, max_iters + 1):
        reply: Reply = yield AskModel(list(messages), prompts.images(result))
        usage += reply.usage
        parsed = parse_reply(reply.text)
        code = "" if reply.cut_off else parsed.code
        result = outputs = None
        if code:
            result = yield RunCode(code, None if inputs_are_set else inputs)
            assert result is not None
            # An error from before the code began means that the inputs did not arrive.
            began = result.error is None or "<step " in result.error.traceback
            inputs_are_set = keeps_state and result.state != "lost" and (inputs_are_set or began)
            told = [prompts.observation(result)]
            if inputs and keeps_state and not inputs_are_set:
                told.append(prompts.INPUTS_RESET)
            if result.answer:
                try:
                    outputs = fields.check_outputs(result.answer.args, result.answer.kwargs)
                except ValueError as problem:
                    told.append(prompts.REJECTED.format(problem=problem, call=call))
            observation = "\n".join(filter(None, told))
        else:
            observation = prompts.CUT_OFF if reply.cut_off else prompts.NO_CODE.format(call=call)

        history.append(
            HistoryEntry(step, parsed.thought or reply.reasoning, code, observation, result)
        )
        if outputs is not None:
            return Prediction(outputs, history, usage, "final_answer")
        # What ran, and not the raw reply, which may go on to a made-up result.
        said = prompts.turn(parsed.thought, code) if code else reply.text.strip()
        messages += [
            _say("assistant", said or "(empty)"),
            _say("user", prompts.observed(result, observation)),
        ]

    # One message, since some providers refuse two in a row from the user.
    messages[-1] = _say("user", f"{messages[-1]['content']}\n\n{prompts.extraction_prompt(fields)}")
    reply = yield AskModel(messages, prompts.images(result))
    try:
        if reply.cut_off:
            raise ValueError("its last reply was cut off by the token limit")
        outputs = extract_outputs(reply.text, fields)
    except ValueError as problem:
        raise NoAnswerError(
            f"The model gave no valid answer in {max_iters} steps: {problem}. "
            "Raise max_iters, or read this error's `history` to see where it got stuck.",
            history,
        ) from None
    return Prediction(outputs, history, usage + reply.usage, "max_iters")


def _say(role: str, content: str) -> Message:
    # A lone surrogate from a guest cannot be sent as JSON.
    return {"role": role, "content": content.encode("utf-8", "backslashreplace").decode()}
