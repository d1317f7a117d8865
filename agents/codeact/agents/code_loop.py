"""CodeAct's loop: ask for a step, run it, and tell the model what came of it. It does no I/O."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from codeact.events import Action, Observation
from codeact.messages import Reply
from codeact.prediction import HistoryEntry, StopReason
from codeact.prompting import images, observations, prompts
from codeact.prompting.transcript import Transcript
from codeact.replies import code_calls, grounding
from codeact.replies.parsing import ParsedReply, parse_reply, prose_answer, without_reasoning
from codeact.runtime.effects import (
    CanSee,
    CheckOutputs,
    LacksInputs,
    Loop,
    RunCode,
    Steps,
    answer_in_prose,
    ask,
    last_pass,
    no_answer,
    show_inputs,
)
from codeact.runtime.pausing import PausedTurn
from codeact.signatures.validation import Fields
from codeact_harness.results import Answer, StepResult


@dataclass(frozen=True)
class LoopSettings:
    fields: Fields
    max_iters: int
    observer: observations.Observer
    tool_names: frozenset[str]
    keeps_state: bool
    native_calls: bool
    is_chat: bool


@dataclass
class _Outcome:
    """What came of one reply."""

    remarks: list[str]
    """The parts of the observation."""
    result: StepResult | None = None
    outputs: dict[str, Any] | None = None


class CodeLoop:
    """One call of the agent."""

    def __init__(
        self, settings: LoopSettings, transcript: Transcript, inputs: Mapping[str, Any]
    ) -> None:
        self._settings = settings
        self._transcript = transcript
        self._inputs = inputs
        self._answer_call = prompts.answer_call(settings.fields)
        self._evidence = _known_at_the_start(transcript, settings.fields)
        self._past_steps: set[tuple[str, str]] = set()
        self._has_succeeded = False

    def run(self, paused: PausedTurn | None = None) -> Loop:
        offered = [code_calls.SCHEMA] if self._settings.native_calls else []
        yield from show_inputs(self._transcript, self._inputs, has_code=True)
        if paused:
            self._has_succeeded = paused.has_succeeded
            outputs = yield from self._turn(paused.step, paused.reply)
            if outputs is not None:
                return outputs, "final_answer"
        first_step = paused.step + 1 if paused else 1
        for step in range(first_step, self._settings.max_iters + 1):
            reply = yield from ask(self._transcript, tools=offered, ends_with_code=not offered)
            if reply is None:
                return (yield from self._last_call("budget"))
            outputs = yield from self._turn(step, reply)
            if outputs is not None:
                return outputs, "final_answer"
        return (yield from self._last_call("max_iters"))

    def _turn(self, step: int, reply: Reply) -> Steps[dict[str, Any] | None]:
        """Return the outputs, if the reply gave them."""
        parsed = self._parse(reply)
        thought = parsed.thought or reply.reasoning
        lacks_inputs = yield LacksInputs()
        sets_inputs = bool(parsed.code) and lacks_inputs
        yield Action(thought=thought, code=parsed.code, sets_inputs=sets_inputs)

        if parsed.code:
            self._transcript.under_way = prompts.turn(parsed.thought, parsed.code)
            outcome = yield from self._run_step(parsed.code)
        else:
            outcome = yield from self._without_code(reply)
        if outcome.outputs is None and parsed.later_blocks:
            outcome.remarks.append(prompts.LATER_BLOCKS)
        if parsed.has_shell:
            outcome.remarks.append(prompts.SHELL_NOT_RUN)

        observation = "\n".join(filter(None, outcome.remarks))
        entry = HistoryEntry(step, thought, parsed.code, observation, outcome.result)
        yield Observation(entry=entry)
        # A conversation's later calls need the step that answered, too.
        if outcome.outputs is None or (self._settings.is_chat and parsed.code):
            yield from self._remember(reply, parsed, entry)
        return outcome.outputs

    def _is_native(self, reply: Reply) -> bool:
        return self._settings.native_calls and bool(reply.calls) and not reply.cut_off

    def _parse(self, reply: Reply) -> ParsedReply:
        if self._is_native(reply):
            parsed = parse_reply("", code_calls.steps(reply))
            return dataclasses.replace(parsed, thought=without_reasoning(reply.text))
        parsed = parse_reply(reply.text, reply.calls, self._settings.tool_names)
        if reply.cut_off:
            return dataclasses.replace(parsed, code="", later_blocks=0)
        return parsed

    def _without_code(self, reply: Reply) -> Steps[_Outcome]:
        if reply.cut_off:
            return _Outcome([prompts.CUT_OFF])
        fields = self._settings.fields
        output = fields.prose_output if self._settings.is_chat and not reply.calls else None
        prose = prose_answer(reply.text) if output else ""
        if not (output and prose):
            lack = prompts.NO_CALL if self._settings.native_calls else prompts.NO_CODE
            return _Outcome([lack.format(call=self._answer_call)])
        checked = yield from answer_in_prose(fields, output.name, prose)
        if isinstance(checked, ValueError):
            return _Outcome([prompts.REJECTED.format(problem=checked, call=self._answer_call)])
        return _Outcome([], outputs=checked)

    def _run_step(self, code: str) -> Steps[_Outcome]:
        ran = yield RunCode(code)
        if ran is None:
            return _Outcome([prompts.OUT_OF_TIME])
        result, tool_notes = ran
        if result.status == "ok":
            self._has_succeeded = True
        observer = self._settings.observer
        shown = observer.whole(result)
        given = observer.without_traceback(result)
        self._evidence.add(given, *tool_notes)

        outcome = _Outcome([shown, *tool_notes], result)
        lacks_inputs = yield LacksInputs()
        if lacks_inputs and self._settings.keeps_state:
            outcome.remarks.append(prompts.INPUTS_RESET)
        if result.answer:
            yield from self._check_answer(code, result.answer, outcome)
        if outcome.outputs is not None:
            return outcome

        assigned = observations.screen(result).assigned
        if result.error or result.answer or not shown:
            self._evidence.add_beside_code("\n".join(assigned), code)
            outcome.remarks.append(prompts.variables_now(assigned))
        if not (shown or result.answer):
            outcome.remarks.append(prompts.NOT_FINISHED.format(call=self._answer_call))
        if (code, given) in self._past_steps:
            outcome.remarks.append(prompts.REPEATED.format(call=self._answer_call))
        self._past_steps.add((code, given))
        return outcome

    def _check_answer(self, code: str, answer: Answer, outcome: _Outcome) -> Steps[None]:
        guess = self._evidence.guess_in(code, [answer.args, dict(answer.kwargs)])
        if guess is not None:
            outcome.remarks.append(prompts.GUESSED.format(guess=guess[:100]))
            return
        check = functools.partial(self._settings.fields.check_outputs, answer.args, answer.kwargs)
        checked = yield CheckOutputs(check)
        if isinstance(checked, ValueError):
            outcome.remarks.append(prompts.REJECTED.format(problem=checked, call=self._answer_call))
        else:
            outcome.outputs = checked

    def _remember(self, reply: Reply, parsed: ParsedReply, entry: HistoryEntry) -> Steps[None]:
        pictures = images.shown(entry.result)
        observed = prompts.observed(entry.result, entry.observation)
        if any(pictures) and not (yield CanSee()):
            pictures = images.Shown()
            observed += images.CANNOT_SEE
        if self._is_native(reply):
            results = code_calls.results(reply, observed.removeprefix("Observation:\n"))
            self._transcript.add_calls(reply.with_valid_calls(), results, pictures)
        elif parsed.code:  # Not the raw reply, which may go on to a made-up result.
            self._transcript.add(prompts.turn(parsed.thought, parsed.code), observed, pictures)
        else:
            self._transcript.add(reply.text.strip(), observed, pictures)

    def _last_call(self, why: StopReason) -> Loop:
        if not self._has_succeeded:
            raise no_answer("none of its steps succeeded", why)
        outputs, why = yield from last_pass(self._transcript, self._settings.fields, why)
        number = self._evidence.unseen_number(outputs)
        if number is not None:
            raise no_answer(f"it gave {number!s:.100}, which is in no input or observation", why)
        return outputs, why


def _known_at_the_start(transcript: Transcript, fields: Fields) -> grounding.Evidence:
    evidence = grounding.Evidence()
    evidence.add(transcript.task, fields.instructions)
    for field in fields.outputs:
        if not field.info.is_required():
            evidence.add(repr(field.info.get_default(call_default_factory=True, validated_data={})))
    for call in (*transcript.earlier, transcript):
        evidence.add(call.task, call.ending)
        for said, *observed in call.turns:
            for message in observed:
                code = f"{said['content']} {said.get('tool_calls', '')}"
                evidence.add_beside_code(message["content"], code)
    return evidence
