"""A sandbox as a plain function, which any agent framework takes as a tool."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, overload

from codeact.prompting.code_prompt import sandbox_summary
from codeact.prompting.observations import MAX_OBSERVATION, Observer
from codeact.prompting.prompts import sections
from codeact.prompting.tool_prompts import MAX_STUBS, checked_size, describe_tools
from codeact_harness.common import is_variable_name, printable
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.results import StepResult
from codeact_harness.sandbox import Sandbox, skills_of
from codeact_harness.tools import as_tools
from codeact_proto.preview import preview


@overload
def code_tool(
    sandbox: Sandbox,
    *,
    asynchronous: Literal[False] = False,
    name: str = ...,
    max_observation: int = ...,
    max_stubs: int = ...,
) -> Callable[[str], str]: ...


@overload
def code_tool(
    sandbox: Sandbox,
    *,
    asynchronous: Literal[True],
    name: str = ...,
    max_observation: int = ...,
    max_stubs: int = ...,
) -> Callable[[str], Awaitable[str]]: ...


def code_tool(
    sandbox: Sandbox,
    *,
    asynchronous: bool = False,
    name: str = "run_python",
    max_observation: int = MAX_OBSERVATION,
    max_stubs: int = MAX_STUBS,
) -> Callable[[str], Any]:
    """Turn a sandbox into a function `run_python(code) -> str`, for any agent framework.

        run_python = code_tool(Sandbox(tools=[stock]))

    Its docstring tells the model the sandbox's packages, limits, tools and skills, for which the
    sandbox is started. Code that fails gives text, and raises nothing.

    Args:
        sandbox: Where the code runs. It stays yours to close.
        asynchronous: Return an async function. Cancelling it stops the step.
        name: The function's name.
        max_observation: How many characters of a step's result are returned.
        max_stubs: If the tools' descriptions take more characters than this, the model gets an
            index, and searches for the tools that it needs.
    """
    if not isinstance(sandbox, Sandbox):
        raise ConfigError("code_tool takes a Sandbox: code_tool(Sandbox(tools=[...])).")
    if not is_variable_name(name):
        raise ConfigError(f'A tool cannot be called {name!r:.60}. Use one like "run_python".')
    observer = Observer(max_observation, images="drawn, which nobody sees")

    def run(code: str) -> str:
        try:
            return observation(observer, sandbox.run(code))
        except TransferError as error:  # the code is too long, which the model can mend
            return str(error)

    async def arun(code: str) -> str:
        try:
            return observation(observer, await sandbox.arun(code))
        except TransferError as error:
            return str(error)

    function: Callable[[str], Any] = arun if asynchronous else run
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _description(sandbox, max_stubs)
    return function


def _description(sandbox: Sandbox, max_stubs: int) -> str:
    tools = describe_tools(
        as_tools(sandbox.tools), sandbox.policy, checked_size(max_stubs), as_python=True
    )
    opening = (
        "Run Python like a notebook cell. Variables persist between calls. You get what it printed "
        f"or displayed, and its last expression. {sandbox_summary(sandbox)}"
    )
    return sections(opening, tools, skills_of(sandbox).describe())


def observation(observer: Observer, result: StepResult) -> str:
    """No answer is expected here, but a model may give one out of habit."""
    text = observer.whole(result)
    if answer := result.answer:
        given = [*answer.args, *filter(None, [answer.kwargs])]
        shown = preview(given[0] if len(given) == 1 else given, observer.limit)
        text = observer.join(text, f"final_answer only ended this step. It was given: {shown}")
    return printable(text) or "(no output)"
