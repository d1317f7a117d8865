"""Predict: one call to the model, and no loop."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, Unpack

from codeact.agents.base import Agent, Options
from codeact.errors import NoAnswerError
from codeact.prompting import prompts
from codeact.prompting.transcript import Transcript
from codeact.replies.extraction import extract_outputs
from codeact.runtime.effects import Loop, ask, show_inputs
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike
from codeact.signatures.tool_calls import ToolCalls
from codeact_harness.tools import Tool


class Predict(Agent):
    """One model call that fills in a signature's outputs.

        classify = Predict("review -> is_positive: bool", lm="openai/gpt-5.4-mini")
        print(classify(review="It broke in a week.").is_positive)

    Args:
        signature: The inputs and the outputs, as text or as a `Signature`.
        options: `instructions`, `lm`, `budget`, `on_event` and `record`, as for `CodeAct`.

    Raises:
        ConfigError: An argument is wrong.
    """

    def __init__(self, signature: SignatureLike, **options: Unpack[Options]) -> None:
        super().__init__(signature, None, options)
        self._refuse_file_outputs()

    async def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        lists = [value for value in run.inputs.values.values() if _is_tools(value)]
        # A reply that calls tools natively has no room for other outputs.
        wants_calls = [field.type for field in self._fields.outputs] == [ToolCalls]
        native = bool(lists) and wants_calls and await run.calls_tools()
        return self._loop(run.inputs.values, [tool for tools in lists for tool in tools if native])

    def _loop(self, inputs: Mapping[str, Any], tools: list[Tool]) -> Loop:
        fields = self._fields
        shown = {name: value for name, value in inputs.items() if not (tools and _is_tools(value))}
        transcript = Transcript(prompts.answer_prompt(fields), prompts.inputs_prompt(fields, shown))
        yield from show_inputs(transcript, shown, has_code=False)
        closing = prompts.CALL_TOOLS if tools else prompts.json_request(fields)
        schemas = [tool.format_as_litellm_function_call() for tool in tools]
        reply = yield from ask(transcript, closing, schemas)
        if reply is None:
            raise NoAnswerError("Time was up before the model was asked. Raise the budget.")
        try:
            if tools and not reply.cut_off:
                calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
                return fields.check_outputs([calls], {}), "final_answer"
            return extract_outputs(reply, fields), "final_answer"
        except ValueError as problem:
            raise NoAnswerError(
                f"The model gave no valid answer: {problem}. Describe the outputs more fully, or "
                f"try again. It said: {reply.text!r:.300}"
            ) from None


def _is_tools(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, Tool) for one in value)
