"""A step's clock stops for sub-agents, and code cannot keep it stopped."""

import asyncio

import pytest

from codeact import Policy, Predict, Sandbox
from codeact_harness.sandbox.steps import clock

KEEP_ASKING = "for _ in range(8): ask('a')"


async def slow_model(_):
    await asyncio.sleep(0.3)
    return '{"label": "a"}'


@pytest.mark.parametrize(
    ("bound", "status"), [(0.5, "timeout"), (20, "ok")], ids=["held", "control"]
)
def test_the_clock_stops_only_within_its_bound(executor, monkeypatch, bound, status):
    monkeypatch.setattr(clock, "MAX_TIME_FOR_AGENTS", bound)
    tools = {"ask": Predict("doc -> label", lm=slow_model)}
    with Sandbox(executor, tools=tools, policy=Policy(timeout=1)) as box:
        box.run("1", timeout=30)
        assert box.run(KEEP_ASKING).status == status
