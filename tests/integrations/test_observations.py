"""Every integration's model reads what our agents' does."""

import contextlib

import pytest

from codeact import CodeAct, PythonInterpreter, SmolagentsExecutor
from codeact.testing import ScriptedLM
from tests.integrations.test_mcp_server import talk
from tests.support.model_server import python

CODE = """%matplotlib inline
from IPython.display import Markdown, display
print("0%\\r\\x1b[1mall\\x1b[0m"); display(Markdown("shown")); print("x" * 5000)
"hidden";"""


def in_agent(executor):
    lm = ScriptedLM([python(CODE), python("final_answer(0)")])
    CodeAct("-> answer", lm=lm, executor=executor, max_observation=1000)()
    assert "at most 1000 characters" in lm.calls[0][0]["content"]
    return lm.calls[1][-1]["content"].removeprefix("Observation:\n")


def in_dspy(executor):
    with PythonInterpreter(executor=executor, max_observation=1000) as interpreter:
        return interpreter.execute(CODE)


def in_smolagents(executor):
    with contextlib.ExitStack() as stack:
        stack.callback((runner := SmolagentsExecutor(executor, max_observation=1000)).cleanup)
        output = runner(CODE)
        assert output.output is None
        return output.logs


def in_mcp(executor):
    result = talk(executor, lambda _, call: call("run_python", code=CODE), "--max-observation=1000")
    return result.content[0].text


@pytest.mark.parametrize("read", [in_agent, in_dspy, in_smolagents, in_mcp])
def test_displays_redrawn_lines_and_the_limit(executor, read):
    text = read(executor)
    assert text.startswith("all\nshown\nxxx") and "left out" in text
    assert len(text) <= 1000 and "hidden" not in text


@pytest.mark.container
def test_smolagents_sees_every_column_of_a_last_frame(executor):
    runner = SmolagentsExecutor(executor)
    output = runner(
        "import pandas; pandas.DataFrame({f'column_{n}': [1] for n in range(30)})"
    ).output
    runner.cleanup()
    assert "column_15" in str(output)
