"""What has been paid for is counted, and is not paid for twice."""

import json
import time

import pytest

from codeact import LM, Budget, CodeAct, ConfigError, Policy, Predict, Sandbox, Tool
from tests.support.model_server import ModelServer, python

pytestmark = pytest.mark.any_executor

PRICES = {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5}  # 0.0002 for a call


@pytest.mark.parametrize("how", ["call", "batch", "acall"])
@pytest.mark.parametrize(("cost", "calls"), [(0.00099, 6), (1, 22)], ids=["tight", "control"])
def test_an_agent_in_a_tool_counts_for_its_caller(executor, how, cost, calls):
    first = python("try: label_all()\nexcept Exception as error: print(error)")
    script = [first, *[json.dumps({"answer": "a"})] * (calls - 2)]
    script.append(python("final_answer('a')") if cost == 1 else json.dumps({"answer": "a"}))
    with ModelServer(script) as server:
        lm = LM("openai/x", **server.options, **PRICES)
        inner = Predict("doc -> answer", lm=lm)

        async def with_acall():
            return [(await inner.acall(doc=n)).answer for n in range(20)]

        ways = {
            "call": lambda: [inner(doc=n).answer for n in range(20)],
            "batch": lambda: len(inner.batch([{"doc": n} for n in range(20)], concurrency=1)),
            "acall": with_acall,
        }
        tools = {"label_all": ways[how]}
        outer = CodeAct("-> answer", tools, lm=lm, executor=executor, budget=Budget(cost=cost))
        usage = outer().usage
        assert usage.calls == len(server.requests) == calls
        assert usage.cost == pytest.approx(calls * 0.0002)


def test_the_calls_of_a_stopped_step_need_not_be_made_again(sandbox):
    made = []

    def price(n):
        made.append(n)
        time.sleep(2 if n == 72 else 0)
        return n * 2

    box = sandbox(tools=[price], timeout=1)
    result = box.run("prices = [price(n) for n in range(100)]")
    assert result.status == "timeout" and "finished_calls() gives the 72" in result.notes[-1]
    assert box.run("finished_calls()[0]['nothing']").error
    found = box.run("[(call['args'][0], call['result']) for call in finished_calls()]").value
    assert found == [(n, n * 2) for n in range(72)] and len(made) == 73


def test_what_is_held_for_that_is_bounded(sandbox):
    box = sandbox(tools={"page": lambda: bytes(100_000)}, max_transfer="4m")
    notes = box.run("for _ in range(50): page()\n1/0").notes
    assert "gives the 10 that" in notes[-1] and "40 more were too large" in notes[-1]


@pytest.mark.parametrize("make", [Sandbox, CodeAct])
def test_an_approval_may_not_outlast_its_sandbox(make):
    tools = [Tool(abs, approve=print, approve_timeout="4h")]
    with pytest.raises(ConfigError, match=r"Raise Policy\.lifetime"):
        make(tools=tools)
    make(tools=tools, policy=Policy(lifetime="5h"))
