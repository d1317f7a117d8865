"""Everything that the model is told."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from codeact.signature import Fields
from codeact_harness.environment import Environment
from codeact_harness.notebook import data_url
from codeact_harness.policy import Policy
from codeact_harness.results import StepResult
from codeact_harness.tools import Tool
from codeact_harness.units import format_size
from codeact_harness.validation import Validator
from codeact_proto.preview import preview

# Room for a real question or a short document; data beyond it is for the code to read.
_INPUT_PREVIEW = 2000

_MAX_IMAGES = 4
_MAGIC = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}

NO_CODE = (
    "Your reply had no Python block, so nothing ran. Put code in a ```python block. "
    "If you have the answer, give it there with {call}."
)
CUT_OFF = "Your reply was cut off by the token limit, so nothing ran. Write a shorter step."
REJECTED = "final_answer was rejected: {problem}. Fix that and call {call} again."
INPUTS_RESET = "The input variables will be set again."


def system_prompt(
    fields: Fields,
    tools: Iterable[Tool],
    policy: Policy,
    environment: Environment,
    *,
    keeps_state: bool,
    max_iters: int,
) -> str:
    state = (
        "Variables, imports and functions persist from step to step."
        if keeps_state
        else "Each step starts in a new sandbox: only the input variables exist. Variables, "
        "imports and files of earlier steps are gone."
    )
    packages = ", ".join(package.replace("==", " ") for package in environment.packages)
    facts = [
        f"Python {environment.python}. {state}",
        f"Installed beside the standard library: {packages or 'nothing'}.",
        f"You have {max_iters} steps. One may take {policy.timeout:g} s, and you see at most "
        f"{format_size(policy.max_output)} of its output.",
        *environment.limits,
        "Nobody answers input().",
    ]
    sections = [
        "You solve a task by writing Python, one step at a time. In each reply, think briefly, "
        "then write one ```python block and stop. It is run, and you are shown what it printed "
        "and the value of its last expression. Never make up a result.",
        f"When you have the answer, call {answer_call(fields)} in a block. That ends the task.\n"
        + _bullets(map(str, fields.outputs)),
        "The sandbox:\n" + _bullets(facts),
    ]
    if stubs := "\n\n".join(map(_stub, tools)):
        sections.append(
            "These functions are already defined. Call them without await, at most "
            f"{policy.max_tool_calls} times a step:\n\n{stubs}"
        )
    return "\n\n".join(sections)


def task_prompt(fields: Fields, inputs: Mapping[str, Any]) -> str:
    wanted = ", ".join(field.name for field in fields.outputs)
    lines = [f"{name} = {preview(value, _INPUT_PREVIEW)}" for name, value in inputs.items()]
    if not lines:
        return f"Produce: {wanted}."
    return (
        "These variables are already set. One marked as cut short is whole in the sandbox.\n\n"
        + "\n".join(lines)
        + f"\n\nFrom them, produce: {wanted}."
    )


def extraction_prompt(fields: Fields) -> str:
    return (
        "You have no steps left, and no more code will run. From what you have seen so far, reply "
        "with one JSON object that has exactly these keys:\n" + _bullets(map(str, fields.outputs))
    )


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


def observation(result: StepResult) -> str:
    parts = [result.stdout.removesuffix("\n")]
    if result.stderr:
        parts.append(f"stderr:\n{result.stderr.rstrip()}")
    if result.text:
        parts.append(f"Value: {result.text}")
    if count := sum(artifact.mime.startswith("image/") for artifact in result.artifacts):
        parts.append(f"[{count} image{'s' * (count > 1)} kept for the user]")
    if error := result.error:
        parts.append(error.traceback.rstrip() or f"{error.type}: {error.message}")
    return "\n".join(filter(None, [*parts, *result.notes]))


def images(result: StepResult | None) -> list[dict[str, Any]]:
    """As parts of a chat message. Providers refuse a whole request for one false image."""
    real = [
        a for a in (result.artifacts if result else ()) if a.data.startswith(_MAGIC.get(a.mime, ()))
    ]
    return [{"type": "image_url", "image_url": {"url": data_url(a)}} for a in real[:_MAX_IMAGES]]


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _stub(tool: Tool) -> str:
    schemas = [_schema(parameter) for parameter in tool.signature.parameters.values()]
    doc = "\n".join(filter(None, [tool.desc, *schemas]))
    body = f'"""{doc}"""' if doc else "..."
    return f"def {tool.name}{tool.signature}:\n{textwrap.indent(body, '    ')}"


def _schema(parameter: inspect.Parameter) -> str:
    """Spell out a model or a dataclass, whose name alone tells the reader nothing."""
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return ""
    try:
        schema = Validator(parameter.annotation).json_schema()
    except pydantic.PydanticUserError:
        return ""
    if "properties" not in schema and "$defs" not in schema:
        return ""
    return f"Give {parameter.name} as plain data with this JSON Schema: {json.dumps(schema)}"
