"""CodeAct's loop: think, write code, observe."""

from collections.abc import Mapping
from typing import Any

from codeact.events import Action, Observation
from codeact.llm import prompts
from codeact.llm.parsing import parse_reply
from codeact.llm.transcript import Transcript
from codeact.prediction import HistoryEntry
from codeact.runtime.effects import Loop, NextTurn, RunCode, ask, last_pass
from codeact.signatures.validation import Fields


def code_loop(
    system: str, fields: Fields, inputs: Mapping[str, Any], *, max_iters: int, keeps_state: bool
) -> Loop:
    transcript = Transcript(system, prompts.variables_prompt(fields, inputs))
    call = prompts.answer_call(fields)
    inputs_are_set = False

    for step in range(1, max_iters + 1):
        if not (yield NextTurn()):
            return (yield from last_pass(transcript, fields, "budget"))
        reply = yield from ask(transcript)
        parsed = parse_reply(reply.text)
        thought, code = parsed.thought or reply.reasoning, "" if reply.cut_off else parsed.code
        yield Action(thought=thought, code=code, sets_inputs=bool(code) and not inputs_are_set)
        result = outputs = None
        if not code:
            observation = prompts.CUT_OFF if reply.cut_off else prompts.NO_CODE.format(call=call)
        elif not (ran := (yield RunCode(code, None if inputs_are_set else inputs))):
            observation = prompts.OUT_OF_TIME
        else:
            result, tool_failures = ran
            # An error from before the code began means that the inputs did not arrive.
            began = result.error is None or "<step " in result.error.traceback
            inputs_are_set = keeps_state and result.state != "lost" and (inputs_are_set or began)
            told = [prompts.observation(result), *tool_failures]
            if inputs and keeps_state and not inputs_are_set:
                told.append(prompts.INPUTS_RESET)
            if result.answer:
                try:
                    outputs = fields.check_outputs(result.answer.args, result.answer.kwargs)
                except ValueError as problem:
                    told.append(prompts.REJECTED.format(problem=problem, call=call))
            observation = "\n".join(filter(None, told))

        yield Observation(entry=HistoryEntry(step, thought, code, observation, result))
        if outputs is not None:
            return outputs, "final_answer"
        # What ran, and not the raw reply, which may go on to a made-up result.
        said = prompts.turn(parsed.thought, code) if code else reply.text.strip()
        transcript.add(said, prompts.observed(result, observation))
        transcript.images = prompts.images(result)
    return (yield from last_pass(transcript, fields, "max_iters"))
