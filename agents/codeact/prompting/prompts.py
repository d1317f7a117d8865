"""What the model is told, beside CodeAct's system prompt and its tools."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pydantic_core

from codeact.errors import SignatureError
from codeact.prediction import StopReason
from codeact.prompting import images, previews
from codeact.signatures.validation import Field, Fields
from codeact_harness.common import as_json, decode_text, format_size
from codeact_harness.file import File
from codeact_harness.results import StepResult
from codeact_harness.tools import Failure, Tool
from codeact_proto.codec.objects import take_apart
from codeact_proto.preview import preview, shorten

# A larger one is for a tool to page through.
_MAX_TOOL_RESULT = 64 * 1024
# For an agent that runs no code, and so must be shown the text.
_MAX_FILE = 1 << 20
_MAX_ENDING = 20_000
_MAX_REMINDED = 100

NO_CODE = (
    "Your reply had no Python block, so nothing ran. Put code in a ```python block. "
    "If you have the answer, give it there with {call}."
)
NO_CALL = (
    "Your reply had no code, so nothing ran. Call the python tool. If you have the answer, give it "
    "there with {call}."
)
SHELL_NOT_RUN = (
    "Shell blocks are not run. Where the sandbox has a shell, use it from a ```python block: "
    "!command, %%bash on the first line, or subprocess.run."
)
LATER_BLOCKS = "Only the first block of your reply was run. Go on from its real result."
GUESSED = (
    "The step ran, but final_answer was ignored: you typed {guess} yourself, and no output has it. "
    "Answer with what your code has really computed."
)
REPEATED = (
    "You have run this very code before, with the same result. Do not send it again. If you have "
    "the answer, call {call}. If not, print your data to see what is wrong, and write other code."
)
NOT_FINISHED = "It printed nothing. The task is not finished until you call {call}."
NO_ANSWER = "NO ANSWER"
CUT_OFF = "Your reply was cut off by the token limit, so nothing ran. Write a shorter step."
REJECTED = "final_answer was rejected: {problem}. Fix that and call {call} again."
INPUTS_RESET = "The input variables will be set again."
SETUP_IS_BACK = "The names that you were given as already defined have been made again for you."
STOPPED = "This was stopped before its result came."
AS_GIVEN = "\n(That is as it was given. A step may have changed it.)"
UNANSWERED = "(This request was stopped before I had answered.)"
NOT_CONTINUED = (
    "The step was stopped to wait for the approval of a tool call, and could not go on from there. "
    "So the code before that call has run, and the code after it has not."
)
ACTED_AGAIN = (
    "A try at running it again has sent requests or changed granted files, which was not undone."
)
FINISH_FROM_THERE = (
    "finished_calls() now gives the calls that returned, as dicts with name, args, kwargs and "
    "result. Do what is left of the step, and do not make those calls again."
)
OUT_OF_TIME = "Time is up, so nothing ran."
INVALID = "\nYour previous attempt was rejected: {problem}."
FINISHED = "Completed."
CALL_TOOLS = "Call the tools that this needs."
_TOOL_CHOICE = '{"thought": "...", "tool": "<name>", "args": {...}}'
NO_TOOL = f"Your reply chose no tool, so nothing ran. Reply with {_TOOL_CHOICE}."


def stopped(calls: Sequence[str]) -> str:
    """`calls` say what became of the turn's tool calls."""
    rest = "No other tool call ran." if calls else "No tool call ran."
    return "\n".join([f"{STOPPED} Any code in it ran up to that point.", *calls, rest])


def cut_off_call(inputs: Mapping[str, str] | None, calls: Sequence[str], *, has_code: bool) -> str:
    """`inputs` are previews, or None if the model has that request among its messages."""
    if inputs is None:
        lines = ["The last request was never finished."]
    else:
        given = "; ".join(f"{name} = {text}" for name, text in inputs.items())
        lines = [f"A request before this one was cut off, and got no answer. It had: {given}"]
    if has_code:
        lines.append("Variables and scratch files that its steps made may be gone.")
    return "\n".join([*lines, *calls, "No other tool call ran." if calls else "No tool call ran."])


def react_prompt(fields: Fields, tools: Iterable[Tool], max_iters: int, is_chat: bool) -> str:
    """`tools` are those to describe here, for a model without native tool calling."""
    listed = bullets(json.dumps(_as_data(tool), ensure_ascii=False) for tool in tools)
    return sections(
        f"You solve a task by calling tools, in at most {max_iters} turns. You are shown each "
        "result. Never make one up.",
        task_rules(fields),
        "Call finish once you know enough to give:\n"
        + bullets(map(describe_field, fields.outputs)),
        chat_rules(fields, "with no tool") if is_chat else "",
        listed and f"In each turn, reply with one JSON object and stop: {_TOOL_CHOICE}",
        listed and f"The tools:\n{listed}",
    )


def answer_prompt(fields: Fields) -> str:
    return sections("You give a task's outputs, in the form that is asked for.", task_rules(fields))


def inputs_prompt(fields: Fields, inputs: Mapping[str, Any]) -> str:
    """For an agent with no sandbox, whose model must see its inputs whole."""
    wanted = ", ".join(field.name for field in fields.outputs)
    return sections(whole_inputs(inputs), f"Produce: {wanted}.")


def whole_inputs(inputs: Mapping[str, Any]) -> str:
    shown = [f"<{name}>\n{as_text(value)}\n</{name}>" for name, value in inputs.items()]
    files = dict.fromkeys(one for one in previews.media(inputs) if isinstance(one, File))
    return sections(*shown, *(_file_text(file) for file in files if not images.pictures([file])))


def reminder(variables: Mapping[str, str]) -> str:
    """The last are the newest, as a rule."""
    listed = [f"{name}: {what}" for name, what in variables.items()][-_MAX_REMINDED:]
    if len(variables) > _MAX_REMINDED:
        listed.append("and more, which dir() lists")
    return (
        sections(
            "The start of this conversation is left out, for lack of room.",
            f"These variables exist:\n{bullets(listed)}" if listed else "",
        )
        + "\n\n"
    )


def ending(fields: Fields, outputs: Mapping[str, Any]) -> str:
    """A call's answer, as the model's last words in it."""
    values = {field.name: outputs[field.name] for field in fields.outputs}
    given = [name for name, value in values.items() if value is not None]
    prose = fields.prose_output
    if prose and given == [prose.name] and isinstance(values[prose.name], str):
        return shorten(values[prose.name].strip(), _MAX_ENDING) or "(empty)"
    return f"I have given these outputs:\n{previews.outputs(values, _MAX_ENDING)}"


def variables_prompt(fields: Fields, inputs: Mapping[str, Any], limit: int) -> str:
    # A small model that is told here to call final_answer does so at once, with a guess.
    wanted = ", ".join(field.name for field in fields.outputs)
    if not inputs:
        return f"Produce: {wanted}."
    shown = previews.variables(inputs, limit)
    cut = " One marked as cut short is whole in the sandbox." if "cut short" in shown else ""
    return f"These variables are already set.{cut}\n\n{shown}\n\nFrom them, produce: {wanted}."


def variables_now(assigned: Sequence[str]) -> str:
    return f"The step's variables: {'; '.join(assigned)}" if assigned else ""


def extraction_prompt(fields: Fields, why: StopReason) -> str:
    rest = f"and nothing more will run. Go by what you have seen. {json_request(fields)}"
    if why == "final_answer":
        return f"You have finished, {rest}"
    way_out = f"If you have not seen the answer, do not guess: reply {NO_ANSWER}."
    return f"You have no steps left, {rest}\n{way_out}"


def json_request(fields: Fields) -> str:
    keys = bullets(map(describe_field, fields.outputs))
    return f"Reply with one JSON object that has exactly these keys:\n{keys}"


def tool_result(value: Any) -> str:
    return shorten(as_text(value), _MAX_TOOL_RESULT)


def tool_returned(name: str, value: Any) -> str:
    return f"{name[:100]} returned {result_preview(value)}"


def result_preview(value: Any) -> str:
    """Without any object's own repr, which may say more than a guest is sent."""

    def name_only(one: Any) -> str:
        return repr(one) if type(one).__module__ == "builtins" else f"<{type(one).__name__}>"

    def represent(one: Any) -> str:
        parts = take_apart(one)
        if parts is None:
            return name_only(one)
        return f"{parts.title}({preview(dict(parts.fields), 300, name_only)})"

    return preview(value, 300, represent)


def tool_failure(name: str, failure: Failure) -> str:
    """The one form in which any agent's model hears of a tool's failure."""
    cause = str(failure).replace(f": {name}(): ", ": ", 1)
    return f"Tool error in {name[:100]}: {shorten(cause, 2000)}"


def answer_call(fields: Fields) -> str:
    return f"final_answer({', '.join(f'{field.name}=...' for field in fields.outputs)})"


def turn(thought: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{thought}\n{fence}python\n{code}\n{fence}".lstrip()


def observed(result: StepResult | None, text: str) -> str:
    # Numbered as in tracebacks and in the note on a roll-back.
    label = (
        f"Observation of step {result.step}" if result and result.state != "kept" else "Observation"
    )
    return f"{label}:\n{text or '(no output)'}"


def chat_rules(fields: Fields, how: str, more: str = "") -> str:
    prose = (
        f" You may also answer in prose: a reply {how} goes to the user as your answer, and ends "
        "the task."
    )
    return (
        f"This is a conversation. Each request is a task of its own{more}. An input that a request "
        f"leaves out is as it was.{prose if fields.prose_output else ''}"
    )


def _file_text(file: File) -> str:
    try:
        if file.size > _MAX_FILE or "\0" in (text := decode_text(file.data)):
            raise ValueError
    except ValueError:
        raise SignatureError(
            f"{file.name} is not an image, nor text of up to {format_size(_MAX_FILE)}, so the "
            "model cannot be shown it. Use CodeAct, whose code can read it."
        ) from None
    return f"<file name={json.dumps(file.name, ensure_ascii=False)}>\n{text}\n</file>"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def sections(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))


def task_rules(fields: Fields) -> str:
    described = bullets(describe_field(field) for field in fields.inputs if field.info.description)
    return sections(fields.instructions, described and f"The inputs:\n{described}")


def describe_field(field: Field) -> str:
    schema = _if_telling(field.schema)
    parts = [
        str(field),
        field.info.description and f"({field.info.description})",
        schema and f"as plain data with this JSON Schema: {schema}",
    ]
    return " ".join(filter(None, parts))


def _if_telling(schema: Mapping[str, Any]) -> str:
    """Spell out a schema that says more than a type's name does, such as a model's fields."""
    text = json.dumps(schema, ensure_ascii=False)
    return text if re.search(r'"(properties|enum|pattern|(exclusiveM|m)(in|ax)\w+)":', text) else ""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return pydantic_core.to_json(as_json(value, _as_data)).decode()
    except Exception:  # pandas and numpy refuse odd values with errors of any type
        return preview(value, _MAX_TOOL_RESULT)


def _as_data(value: Any) -> Any:
    if isinstance(value, Tool):
        return value.format_as_litellm_function_call()["function"]
    if isinstance(value, File) or previews.is_image(value):
        return previews.name_of(value)
    # The repr of a frame or an array leaves out most of it.
    whole = getattr(value, "to_csv", None) or getattr(value, "tolist", None)
    return whole() if whole else repr(value)
