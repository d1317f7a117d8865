"""The description of `run_python`, of which common clients keep only the beginning."""

from codeact.prompting.code_prompt import sandbox_summary
from codeact.prompting.tool_prompts import brief_index, checked_size, describe_tools
from codeact_harness.sandbox import Sandbox, skills_of
from codeact_harness.tools import as_tools

MAX_DESCRIPTION = 2048
_FOR_TOOLS = 1400
_FOR_SKILLS_NAMES = 300
_OPENING = (
    "Run Python like a notebook cell. Variables persist between calls. You get what it printed "
    "or displayed, its last expression, and its plots as images."
)
_REST = " The server's instructions have the rest."


def describe(sandbox: Sandbox, max_stubs: int) -> str:
    """The tools come before the sandbox, which the server's instructions describe too."""
    tools = as_tools(sandbox.tools)
    policy = sandbox.policy
    about_skills = skills_of(sandbox).describe_briefly(_FOR_SKILLS_NAMES)
    room_for_tools = _FOR_TOOLS - len(about_skills)
    about_tools = describe_tools(tools, policy, checked_size(max_stubs), as_python=True)
    if len(about_tools) > room_for_tools:
        about_tools = brief_index(tools, policy, room_for_tools)
    first = "\n\n".join(filter(None, [_OPENING, about_tools, about_skills]))
    whole = f"{first}\n\n{sandbox_summary(sandbox)}"
    if len(whole) <= MAX_DESCRIPTION:
        return whole

    # The folders and the network come last among the limits, and matter most.
    kept: list[str] = []
    room = MAX_DESCRIPTION - len(first) - len(_REST) - 2
    for sentence in reversed(sandbox.environment.limits):
        if len(sentence) < room:
            kept.insert(0, sentence)
            room -= len(sentence) + 1
    return f"{first}\n\n{' '.join(kept)}{_REST}"
