"""ReAct: the model chooses among narrow tools, and writes no code."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Unpack

from pydantic.fields import FieldInfo

from codeact.agents.base import Agent, Options
from codeact.conversations.config import Config
from codeact.conversations.conversation import Conversation
from codeact.conversations.store.store import Store
from codeact.conversations.stored_conversation import FilePath
from codeact.errors import SignatureError
from codeact.events import Action, Observation
from codeact.messages import NativeCall, Reply
from codeact.prediction import HistoryEntry, StopReason
from codeact.prompting import prompts
from codeact.prompting.transcript import Transcript
from codeact.replies.extraction import JSON, json_objects
from codeact.replies.parsing import prose_answer, without_reasoning
from codeact.runtime.effects import (
    CallTool,
    Loop,
    Pause,
    Steps,
    answer_in_prose,
    ask,
    last_pass,
    show_inputs,
)
from codeact.runtime.pausing import PausedTurn
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike
from codeact.signatures.validation import Field
from codeact_harness.common import at_least_one, compute
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.tools import Failure, Tool, Tools, is_agent

_FINISH = Tool(lambda: None, "finish", "End the task, once you have all that the outputs need.")
_REASONING = Field(
    "reasoning", str, FieldInfo(default="", description="how the observations lead to the rest")
)
_NAME_KEYS = ("tool", "tool_name", "name")
_ARGUMENT_KEYS = ("args", "tool_args", "arguments")
_LAST_PASS_ATTEMPTS = 3


@dataclasses.dataclass(frozen=True)
class _Choice:
    thought: str
    name: str
    arguments: Any


class ReAct(Agent):
    """An agent that solves a task by calling one tool after another. It runs no code.

        agent = ReAct("question -> count: int", [stock], lm="openai/gpt-5.4-mini")
        print(agent(question="How many kettles are left?").count)

    Args:
        signature: The inputs and the outputs, as text or as a `Signature`.
        tools: The functions that the model chooses among.
        max_iters: The most tool calls. Then one last call asks for the answer.
        options: `instructions`, `lm`, `budget`, `on_event` and `record`, as for `CodeAct`.

    Raises:
        ConfigError: An argument is wrong.
    """

    def __init__(
        self,
        signature: SignatureLike,
        tools: Tools,
        max_iters: int = 10,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(signature, tools, options)
        self._refuse_file_outputs()
        self._max_iters = at_least_one("max_iters", max_iters)
        if _FINISH.name in self._tools:
            raise ConfigError('ReAct has a finish tool. Rename yours: Tool(func, name="complete").')
        for name in self._tools.file_arguments:
            if is_agent(self._tools[name].func):
                raise SignatureError(
                    f"ReAct runs no code, so it has no file to give to {name}. Use CodeAct."
                )
        self._offered = {**self._tools, _FINISH.name: _FINISH}
        fields = self._fields
        self._results = fields
        if all(field.name != _REASONING.name for field in fields.inputs + fields.outputs):
            self._results = dataclasses.replace(fields, outputs=(_REASONING, *fields.outputs))

    def conversation(
        self, *, id: str | None = None, store: Store | None = None, resume: FilePath | None = None
    ) -> Conversation:
        """Start or open a conversation, whose calls share their messages.

        Args:
            id: As for `CodeAct.conversation`.
            store: A `Store`, in which each call is saved.
            resume: A file that `Conversation.save` wrote.
        """
        config = Config(
            kind="ReAct", runs=self._runs, prepare=self._prepare, id=id, store=store, resume=resume
        )
        return Conversation(config)

    async def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        native = await run.calls_tools()
        return await compute(lambda: self._make_loop(run, native))

    def _make_loop(self, run: Run, native: bool) -> Loop:
        described = [] if native else self._offered.values()
        system = prompts.react_prompt(self._fields, described, self._max_iters, run.is_chat)
        task = prompts.inputs_prompt(self._fields, run.inputs.values)
        transcript = Transcript(system, task)
        values = run.inputs.values
        if run.is_chat:
            transcript.describe_inputs(values, prompts.whole_inputs)
        prose_output = self._fields.prose_output if run.is_chat else None
        return self._loop(run.begin(transcript), values, native, prose_output, run.paused_turn)

    def _loop(
        self,
        transcript: Transcript,
        inputs: Mapping[str, Any],
        native: bool,
        prose_output: Field | None = None,
        paused: PausedTurn | None = None,
    ) -> Loop:
        schemas = [
            one.format_as_litellm_function_call() for one in self._offered.values() if native
        ]
        why: StopReason = "max_iters"
        yield from show_inputs(transcript, inputs, has_code=False)
        first_step = paused.step if paused else 1
        for step in range(first_step, max(first_step, self._max_iters) + 1):
            if paused and step == paused.step:
                reply: Reply | None = paused.reply
            else:
                reply = yield from ask(transcript, tools=schemas)
            if reply is None:
                why = "budget"
                break
            if prose_output:
                outputs = yield from self._answer_in_prose(step, reply, prose_output)
                if outputs is not None:
                    return outputs, "final_answer"
            has_finished = yield from self._turn(step, reply, transcript, native)
            if has_finished:
                why = "final_answer"
                break
        transcript.system = prompts.answer_prompt(self._fields)
        attempts = 1 if why == "budget" else _LAST_PASS_ATTEMPTS
        return (yield from last_pass(transcript, self._results, why, attempts))

    def _answer_in_prose(
        self, step: int, reply: Reply, output: Field
    ) -> Steps[dict[str, Any] | None]:
        """Return the outputs, if the reply is an answer and no try at a tool."""
        if reply.cut_off or reply.calls or _choices(reply, native=False):
            return None
        text = prose_answer(reply.text)
        if not text:
            return None
        outputs = yield from answer_in_prose(self._results, output.name, text)
        if isinstance(outputs, ValueError):
            return None
        yield Action(thought=text, tool_name=_FINISH.name, tool_args={})
        yield Observation(entry=HistoryEntry(step, text, "", "", None, _FINISH.name, {}))
        return outputs

    def _turn(self, step: int, reply: Reply, transcript: Transcript, native: bool) -> Steps[bool]:
        """Return whether the model has finished."""
        choices = [] if reply.cut_off else _choices(reply, native)
        if not choices:
            problem = prompts.CUT_OFF if reply.cut_off else prompts.NO_TOOL
            yield Action(thought=reply.text, tool_name="", tool_args={})
            yield Observation(entry=HistoryEntry(step, reply.text, "", problem, None, "", {}))
            transcript.add(reply.text.strip(), prompts.observed(None, problem))
            return False

        observations = []
        transcript.under_way = "\n".join(
            f"I call {one.name} with {one.arguments}" for one in choices
        )
        for choice in choices:
            arguments = choice.arguments if isinstance(choice.arguments, dict) else {}
            yield Action(thought=choice.thought, tool_name=choice.name, tool_args=arguments)
            observation = yield from self._carry_out(choice)
            if observation is None:
                continue
            observations.append(observation)
            entry = HistoryEntry(
                step, choice.thought, "", observation, None, choice.name, arguments
            )
            yield Observation(entry=entry)
        if len(observations) < len(choices):
            yield Pause()
        if reply.calls:
            transcript.add_calls(reply.with_valid_calls(), observations)
        else:  # what ran, and not the raw reply, which may go on to a made-up result
            said = {"thought": choice.thought, "tool": choice.name, "args": choice.arguments}
            transcript.add(
                json.dumps(said, ensure_ascii=False), prompts.observed(None, observations[-1])
            )
        return any(choice.name == _FINISH.name for choice in choices)

    def _carry_out(self, choice: _Choice) -> Steps[str | None]:
        """Return None if the call must wait for an approval."""
        if choice.name == _FINISH.name:
            return prompts.FINISHED
        if choice.name not in self._tools:
            hint = suggest(choice.name, self._offered)
            failure = Failure("NameError", "NameError", (f"there is no such tool. {hint}",))
        elif not isinstance(choice.arguments, dict):
            failure = Failure("TypeError", "TypeError", ("the arguments must be one JSON object",))
        else:
            outcome = yield CallTool(choice.name, choice.arguments)
            if outcome is None:
                return None
            result, failure = outcome
            if not failure:
                return prompts.tool_result(result)
        return prompts.tool_failure(choice.name, failure)


def _choices(reply: Reply, native: bool) -> list[_Choice]:
    text = without_reasoning(reply.text)
    if reply.calls:
        thoughts = [text or reply.reasoning] + [""] * len(reply.calls)
        return [
            _Choice(t, c.name, _arguments(c)) for t, c in zip(thoughts, reply.calls, strict=False)
        ]
    for found in json_objects(text):
        name = next((found[key] for key in _NAME_KEYS if key in found), None)
        arguments = next((found[key] for key in _ARGUMENT_KEYS if key in found), None)
        if isinstance(name, str) and (arguments is not None or "name" not in found):
            thought = found.get("thought") or text.partition("{")[0].partition("```")[0].strip()
            return [
                _Choice(
                    str(thought or reply.reasoning), name, {} if arguments is None else arguments
                )
            ]
    # With native calling, words without a call are how a model says that it is done.
    return [_Choice(text, _FINISH.name, {})] if native and text else []


def _arguments(call: NativeCall) -> Any:
    try:
        return JSON.decode(call.arguments)
    except (ValueError, RecursionError):
        return None
