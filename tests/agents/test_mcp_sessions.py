"""An MCP server that fails once costs one call at most, and its results come whole."""

import base64
import sys
from types import SimpleNamespace

import psutil
import pytest

from codeact import Tool
from codeact_harness.tools.mcp_results import value_of
from tests.support.flaky_mcp_server import FlakyServer
from tests.support.waiting import eventually

IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"png").decode()}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def server(dns):
    with FlakyServer() as server, Tool.from_mcp_server(f"{server.url}/mcp") as tools:
        server.give, server.drop = tools
        yield server


def test_a_forgotten_session_is_replaced(server):
    for _ in range(2):
        server.forget_session()
        assert server.give(content=[text("a")]) == "a"
    assert server.calls == ["give", "give"]


def test_a_call_that_may_have_run_is_not_sent_again(server):
    with pytest.raises(ConnectionError, match="may or may not have run"):
        server.drop()
    assert server.give(content=[text("a")]) == "a" and server.calls == ["drop", "give"]


def test_a_server_that_has_exited_is_started_again():
    with Tool.from_mcp_server([sys.executable, "-P", "tests/support/mcp_server.py"]) as tools:
        first = tools[1]()["pid"]
        psutil.Process(first).kill()
        assert eventually(lambda: not psutil.pid_exists(first))
        second = tools[1]()["pid"]
    assert second != first and eventually(lambda: not psutil.pid_exists(second))
    with pytest.raises(ConnectionError, match="has ended"):
        tools[1]()


def test_no_part_of_a_result_is_dropped(server):
    data = {"n": 1}
    assert server.give(structuredContent=data, content=[text('{"n": 1}')]) == data
    whole = server.give(structuredContent=data, content=[text("partial"), IMAGE])
    assert whole == {"n": 1, "_content": ["partial", b"png"]}
    with pytest.raises(RuntimeError, match='"code": "no_stock"'):
        server.give(structuredContent={"code": "no_stock"}, isError=True)


def test_a_wrapped_value_stays_bare_unless_more_is_said():
    def value(*texts):
        blocks = [SimpleNamespace(text=one) for one in texts]
        result = SimpleNamespace(content=blocks, structured_content=data, is_error=False)
        return value_of(result, is_wrapped=True)

    data = {"result": ["a", 2]}
    assert value("a", "2") == ["a", 2]
    assert value("a", "2", "Only 2 of 900.") == {**data, "_content": ["Only 2 of 900."]}


def test_destructive_is_mcps_default(dns):
    hints = {
        "writes": {"readOnlyHint": False},
        "adds": {"destructiveHint": False},
        "reads": {"readOnlyHint": True, "destructiveHint": True},
    }
    with FlakyServer(**hints) as server, Tool.from_mcp_server(f"{server.url}/mcp") as tools:
        assert [tool.name for tool in tools if tool.is_destructive] == ["give", "drop", "writes"]
    assert not Tool(abs).is_destructive
