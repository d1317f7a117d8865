"""CodeAct's system prompt. Judge any change to it by `make eval`.

What all agents share comes first and the task's own parts last, so that a server can cache more.
"""

from codeact.llm.prompts import (
    answer_call,
    bullets,
    chat_rules,
    describe_field,
    sections,
    task_rules,
)
from codeact.signatures.validation import Fields
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Environment, Sandbox

_IN_BLOCKS = """\
You solve a task by running Python, one step at a time. In each reply, say in a sentence what you \
will do, write one ```python block, and stop. The block runs like a notebook cell, and the next \
message shows you its output."""

_IN_CALLS = """\
You solve a task by running Python, one step at a time. In each reply, think briefly, and call the \
python tool once. Your code runs like a notebook cell, and you are shown its output."""

_RULES = """\
The variables and functions that you are given already exist, with real data. Use them by name, \
and never define them again. Never make up data or a result: when you do not know something, print \
it and look."""

_TABLE_EXAMPLE = """\
Given `flights`, the path of a CSV file, what is the mean delay of the flights to Oslo?
I filter the table, and take the mean.
```python
import pandas as pd
table = pd.read_csv(flights)
final_answer(table[table["to"] == "Oslo"]["delay"].mean())
```"""

# For a sandbox without pandas.
_TEXT_EXAMPLE = """\
Given `poem`, how many different words does it have?
I count its distinct words.
```python
final_answer(len(set(poem.lower().split())))
```"""

# It shows no output. A model that reads one after a block learns to write its own there.
_TOOL_EXAMPLE = """\
Given the function `track(parcel)`, how heavy is the parcel P4?
I do not know what track returns, so I look, and answer in my next reply.
```python
parcel = track("P4")
print(parcel)
```"""

_GIVE_FILES = "For a File, give the path of a file that you wrote, or a matplotlib figure."


def codeact_prompt(
    fields: Fields,
    tools: str,
    policy: Policy,
    environment: Environment,
    *,
    keeps_state: bool,
    max_iters: int,
    native: bool,
    max_observation: int,
    is_chat: bool = False,
) -> str:
    state = (
        "Variables, imports and functions persist from step to step."
        if keeps_state
        else "Each step starts in a new sandbox: only the input variables exist. Variables, "
        "imports and files of earlier steps are gone."
    )
    steps = f"{max_iters} steps for each request" if is_chat else f"{max_iters} steps"
    facts = [
        f"Python {environment.python}. {state}",
        environment._installed(with_versions=True),
        *_programs(environment),
        *environment.limits,
        "Nobody answers input().",
        _fate_of_files(fields, policy, "conversation" if is_chat else "task"),
        f"You have {steps}. One may take {policy.timeout:g} s, and you see at most "
        f"{min(max_observation, policy.max_output)} characters of its output.",
    ]
    chat = chat_rules(fields, "with no code", ", and variables and files stay for the next")
    return sections(
        _IN_CALLS if native else _IN_BLOCKS,
        _RULES,
        "" if native else _examples(environment),
        "The sandbox:\n" + bullets(facts),
        tools,
        task_rules(fields),
        chat if is_chat else "",
        _how_to_finish(fields, "in your code" if native else "in a block"),
    )


def sandbox_summary(sandbox: Sandbox) -> str:
    """For a framework that writes its own prompt."""
    environment = sandbox.environment
    return " ".join(
        [
            f"Python {environment.python} runs in a sandbox, for at most "
            f"{sandbox.policy.timeout:g} s at a time.",
            environment.what_is_installed,
            *_programs(environment),
            *environment.limits,
        ]
    )


def _examples(environment: Environment) -> str:
    has_pandas = any(package.lower().startswith("pandas==") for package in environment.packages)
    first = _TABLE_EXAMPLE if has_pandas else _TEXT_EXAMPLE
    return sections("Two examples of a task and a whole reply:", first, _TOOL_EXAMPLE)


def _how_to_finish(fields: Fields, where: str) -> str:
    lines = [
        f"When you have the answer, call {answer_call(fields)} {where}. That ends the task.",
        bullets(map(describe_field, fields.outputs)),
    ]
    if any(field.has_files for field in fields.outputs):
        lines.append(_GIVE_FILES)
    return "\n".join(lines)


def _programs(environment: Environment) -> list[str]:
    names = ", ".join(environment.programs)
    return [f"Programs beside the usual ones: {names}."] if names else []


def _fate_of_files(fields: Fields, policy: Policy, what: str) -> str:
    kept = []
    if policy.write_paths:
        kept.append("saved for the user")
    if any(field.has_files for field in fields.outputs):
        kept.append("given to final_answer")
    unless = f", unless they are {' or '.join(kept)}" if kept else ""
    return f"Files are deleted when the {what} ends{unless}. Plots that you show are kept."
