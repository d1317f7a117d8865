"""Tools from the real mcp and langchain-core packages, in sync and async agents."""

import asyncio
import json
import subprocess
import sys

import langchain_core.tools
import mcp
import numpy as np
import psutil
import pytest

from codeact import CodeAct, ConfigError, ReAct, Tool
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_linux

COMMAND = [sys.executable, "-P", "tests/support/mcp_server.py"]


def react(tools, name, **args):
    script = [{"tool": name, "args": args}, {"tool": "finish"}, {"answer": "done"}]
    return ReAct("-> answer", tools, lm=ScriptedLM(map(json.dumps, script)))


@pytest.fixture(scope="module", params=["stdio", "http"])
def served(request):
    if request.param == "stdio":
        with Tool.from_mcp_server(COMMAND, timeout=3) as tools:
            yield tools
        return
    with subprocess.Popen([*COMMAND, "http"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
            with Tool.from_mcp_server(url, headers={"X-Key": "k"}, timeout=3) as tools:
                yield tools
        finally:
            server.kill()


def test_an_mcp_servers_tools(served, executor):
    def agent():
        lm = ScriptedLM([python("final_answer([add(2) + add(1, b=3), sorted(who_am_i())])")])
        return CodeAct("-> answer", served, lm=lm, executor=executor)

    assert agent()().answer == asyncio.run(agent().acall()).answer == [7, ["pid", "secret"]]


@pytest.mark.parametrize(
    ("name", "args", "observation"),
    [
        ("add", {"a": 1}, "2"),
        ("add", {"a": "x"}, "Tool error in add: ValueError: a: 'x' is not of type 'integer'"),
        ("refuse", {}, "out of stock"),
        ("stall", {}, "Tool error in stall: TimeoutError: no result came in 3 s"),
    ],
)
@pytest.mark.long
def test_an_mcp_tools_outcomes(served, name, args, observation):
    assert react(served, name, **args)().history[0].observation.endswith(observation)


def test_one_tool_of_a_server_gets_terms_of_its_own(served):
    gated = served[0].replace(name="plus", approve=lambda name, arguments: arguments["a"] < 5)
    assert "not approved" in react([gated], "plus", a=7)().history[0].observation
    assert (gated(1), served[0](7), gated(np.int64(-(2**60) - 2))) == (2, 8, -(2**60) - 1)


def test_an_mcp_server_gets_only_the_variables_given_and_ends_on_close(monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "canary")
    for env, seen in ((None, None), ({"TEST_SECRET": "given"}, "given")):
        with Tool.from_mcp_server(COMMAND, env=env) as tools:
            found = tools[1]()
        assert found["secret"] == seen
        assert eventually(lambda pid=found["pid"]: not psutil.pid_exists(pid))


@pytest.mark.parametrize(
    "server", ["no-such-program --key canary", f"{sys.executable} -c pass", "'"]
)
def test_an_mcp_server_that_does_not_start(server):
    with pytest.raises(ConfigError, match="command") as raised:
        Tool.from_mcp_server(server)
    assert "canary" not in str(raised.value)


def test_a_tool_of_the_users_own_mcp_session():
    async def main():
        address = mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:])
        async with mcp.stdio_client(address) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            add = Tool.from_mcp_tool(session, (await session.list_tools()).tools[0])
            assert (add.desc, add.args["b"]["default"]) == ("Add two numbers.", 1)
            with pytest.raises(ConfigError, match="acall"):
                react([add], "add", a=1)()
            return await react([add], "add", a=1).acall(), await asyncio.to_thread(
                react([add], "add", a=2)
            )

    assert [prediction.history[0].observation for prediction in asyncio.run(main())] == ["2", "3"]


@langchain_core.tools.tool(parse_docstring=True)
def double(n: int) -> int:
    """Twice a number.

    Args:
        n: The number.
    """
    return n * 2


@langchain_core.tools.tool("double")
async def double_later(n: int) -> int:
    """Twice a number."""
    return n * 2


@pytest.mark.parametrize("theirs", [double, double_later])
def test_langchain(theirs):
    ours = Tool.from_langchain(theirs)
    assert (ours.name, ours.desc, ours.arg_types) == ("double", "Twice a number.", {"n": int})
    assert react([ours], "double", n=2)().history[0].observation == "4"
    assert asyncio.run(react([theirs], "double", n=3).acall()).history[0].observation == "6"


def test_terms_on_a_langchain_tool_hold():
    with pytest.raises(PermissionError, match="double"):
        Tool(double, approve=lambda *_: False)(n=1)


def test_a_langchain_tool_of_one_string():
    ours = Tool.from_langchain(langchain_core.tools.Tool("shout", str.upper, "Louder."))
    assert ours("a") == "A"
