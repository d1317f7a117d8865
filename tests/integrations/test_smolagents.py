"""The real smolagents, with a model whose words are scripted."""

import contextlib
import sys

import pytest

from codeact import ConfigError, Container, ExecutorError, Policy, SmolagentsExecutor
from tests.support.executors import exists, identify

pytestmark = pytest.mark.any_executor


@pytest.fixture
def smol():
    import smolagents

    return smolagents


@pytest.fixture
def agent(smol, executor):
    class Scripted(smol.Model):
        def __init__(self, steps):
            super().__init__()
            self.steps = list(steps)

        def generate(self, messages, **options):
            return smol.ChatMessage("assistant", f"Next.\n<code>\n{self.steps.pop(0)}\n</code>")

    with contextlib.ExitStack() as stack:

        def make(steps, tools=(), on=executor, policy=None, **options):
            runner = SmolagentsExecutor(on, policy=policy)
            made = smol.CodeAgent(list(tools), Scripted(steps), executor=runner, **options)
            return stack.enter_context(made)

        yield make


@pytest.mark.container
def test_a_configured_tool_and_a_managed_agent_stay_on_the_host(smol, agent):
    class Prices(smol.Tool):
        name, description, output_type = "price", "An item's price.", "number"
        inputs = {"item": {"type": "string", "description": "Its name"}}  # noqa: RUF012

        def __init__(self, table):
            super().__init__()
            self.table, self.asked = table, []

        def forward(self, item):
            self.asked.append(item)
            return self.table[item]

    prices = Prices({"tea": 2.5})
    helper = agent(["final_answer('three')"], name="helper", description="Counts.")
    steps = [
        "cost = price(item=item) * 2; print('so far \\x1b[2J'); price('gold')",
        "helper(task='Count.', max_steps=99)",
        "report = helper(task='Count.'); last = object()",
        "final_answer([cost, 'three' in report])",
    ]
    boss = agent(steps, [prices], managed_agents=[helper])
    assert boss.run("Go.", additional_args={"item": "tea"}) == [5.0, True]
    assert prices.asked == ["tea", "gold"]
    failed, refused, plain = boss.memory.steps[1:4]
    assert "so far \\x1b[2J" in failed.observations and "KeyError" in str(failed.error)
    assert "no argument 'max_steps'" in str(refused.error) and "<object" in plain.observations
    guest = identify(boss.python_executor._sandbox)
    assert exists(guest)
    boss.cleanup()
    assert not exists(guest)


def test_a_managed_agent_may_not_run_code_on_the_host(smol, agent):
    local = smol.CodeAgent([], smol.Model(), name="helper", description="Counts.")
    between = smol.ToolCallingAgent(
        [], smol.Model(), managed_agents=[local], name="between", description="Asks."
    )
    for managed in local, between:
        with pytest.raises(ConfigError, match="helper would run model-written code"):
            agent([], managed_agents=[managed]).run("Go.")
    with pytest.raises(ConfigError, match="python_interpreter would run"):
        agent([], [smol.PythonInterpreterTool()]).run("Go.")


def test_variables_outlast_a_run_and_inputs_outlast_a_crash(agent):
    steps = ["kept = 1; final_answer(n)", "final_answer(kept)", "sum(range(10**12))"]
    made = agent([*steps, "final_answer(n)"], policy=Policy(timeout=1, checkpoints=False))
    assert made.run("One.", additional_args={"n": 7}) == 7 and made.run("Two.", reset=False) == 1
    assert made.run("Three.") == 7 and "TimeoutError" in str(made.memory.steps[1].error)


def test_a_custom_final_answer_and_an_image(smol, agent):
    from PIL import Image

    class Shout(smol.FinalAnswerTool):
        def forward(self, answer):
            return answer.upper()

    sly = "final_answer('x', sanitize_inputs_outputs=True)"
    made = agent([sly, "final_answer(answer=picture[1:4].decode().lower())"], [Shout()])
    assert made.run("Go.", additional_args={"picture": Image.new("RGB", (2, 2))}) == "PNG"


def test_an_mcp_servers_tool(smol, agent):
    from codeact import Tool

    with Tool.from_mcp_server([sys.executable, "tests/support/mcp_server.py"]) as served:

        class Add(smol.Tool):
            name, description, output_type = "add", served[0].desc, "integer"
            inputs = {"a": {"type": "integer", "description": "A number"}}  # noqa: RUF012

            def forward(self, a):
                return served[0](a)

        assert agent(["final_answer(add(2))"], [Add()]).run("Go.") == 3


@pytest.mark.pyodide
def test_a_broken_set_up_reaches_the_user_and_not_the_model(agent):
    with pytest.raises(ExecutorError, match="No container engine"):
        agent([], on=Container(host="unix:///nonexistent.sock")).run("Go.")
