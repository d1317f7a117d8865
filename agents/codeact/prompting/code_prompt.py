"""CodeAct's system prompt. Judge any change to it by `make eval`.

What all agents share comes first and the task's own parts last, so that a server can cache more.
"""

from codeact.prompting.prompts import (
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

# A small model copies an example that could pass for its own task, such as one that reads a table.
_EXAMPLES = """\
Two examples of other tasks:

Given the variable `poem`, how many different words does it have?
Your reply: I count its distinct words.
```python
final_answer(len(set(poem.lower().split())))
```

Given the function `track(parcel)`, how heavy are the parcels P4 and P9 together?
Your reply: I look at what track returns.
```python
first, second = track("P4"), track("P9")
print(first, second)
```
You are then shown: {'at': 'Lyon', 'kg': 2.5} {'at': 'Bari', 'kg': 4.0}
Your reply: I add the two weights.
```python
final_answer(first["kg"] + second["kg"])
```"""

_GIVE_FILES = "For a File, give the path of a file that you wrote, or a matplotlib figure."


def codeact_prompt(
    fields: Fields,
    given: str,
    policy: Policy,
    environment: Environment,
    *,
    keeps_state: bool,
    max_iters: int,
    native: bool,
    max_observation: int,
    is_chat: bool = False,
) -> str:
    """`given` describes the tools, what the setup defines, and the skills."""
    state = (
        "Variables, imports and functions persist from step to step."
        if keeps_state
        else "Each step starts in a new sandbox: only the input variables exist. Variables, "
        "imports and files of earlier steps are gone."
    )
    steps = f"{max_iters} steps for each request" if is_chat else f"{max_iters} steps"
    facts = [
        f"Python {environment.python}. {state}",
        environment.installed(with_versions=True),
        *_advice(environment),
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
        "" if native else _EXAMPLES,
        "The sandbox:\n" + bullets(facts),
        given,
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


def _how_to_finish(fields: Fields, where: str) -> str:
    lines = [
        f"When you have the answer, call {answer_call(fields)} {where}. That ends the task.",
        bullets(map(describe_field, fields.outputs)),
    ]
    if any(field.has_files for field in fields.outputs):
        lines.append(_GIVE_FILES)
    return "\n".join(lines)


def _advice(environment: Environment) -> list[str]:
    """A small model that parses a table by hand gets its columns wrong."""
    return ["Read a CSV or Excel file with pandas."] if environment.has_package("pandas") else []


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
