"""`codeact mcp`, with the real client."""

import asyncio
import base64
import json
import os
import shlex
import sys

import pytest

from codeact import Policy, Sandbox
from codeact.integrations.mcp_server.description import describe
from tests.support.waiting import eventually

pytestmark = [pytest.mark.any_executor, pytest.mark.any_linux]

SERVER = [sys.executable, "tests/support/mcp_server.py", "destructive"]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def talk(executor, conversation, *flags, **options):
    import mcp

    async def main():
        arguments = ["-m", "codeact", "mcp", "--executor", type(executor).__name__, *flags]
        server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=os.environ)
        async with mcp.Client(server, **options) as client:

            async def call(name, **arguments):
                return await client.call_tool(name, arguments)

            return await conversation(client, call)

    return asyncio.run(main())


def text(result):
    return result.content[0].text


def test_steps_files_and_reset(executor):
    async def conversation(client, call):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["run_python", "put_file", "get_file", "reset"]
        assert "at most 2 s" in tools["run_python"].description
        await call("put_file", path="a.txt", content="héllo")
        await call("put_file", path="p", content=base64.b64encode(PNG).decode(), encoding="base64")
        assert text(await call("run_python", code="x = open('a.txt').read()")) == "(no output)"
        late = await call("run_python", code="print('begun')\nwhile 1: pass")
        assert late.is_error and "begun" in text(late) and "TimeoutError" in text(late)
        assert text(await call("run_python", code="x")) == "Value: 'héllo'"
        code = "class P:\n  def _repr_png_(self): return open('p', 'rb').read()\nP()"
        shown = (await call("run_python", code=code)).content[1]
        assert (shown.mime_type, base64.b64decode(shown.data)) == ("image/png", PNG)
        assert (await call("get_file", path="p")).content == [shown]
        assert text(await call("get_file", path="a.txt")) == "héllo"
        await call("run_python", code="open('b', 'wb').write(b'\\xff')")
        assert (await call("get_file", path="b")).content[0].resource.blob == "/w=="
        assert "base64" in text(await call("put_file", path="c", content="?", encoding="base64"))
        await call("reset")
        assert "NameError" in text(await call("run_python", code="x"))
        assert "No such file" in text(await call("get_file", path="a.txt"))

    talk(executor, conversation, "--timeout", "2s")


@pytest.mark.container
def test_the_shell_is_the_operators_to_turn_on(executor):
    async def conversation(client, call):
        await call("run_python", code="open('f', 'w').write('shared\\x1b[31m')")
        failed = await call("run_shell", command="cat f; ls missing")
        assert failed.is_error and text(failed).startswith("shared\nstderr:\nls: ")
        assert text(failed).endswith("Exit code: 2")
        assert text(await call("run_shell", command="pwd", cwd="/usr")) == "/usr"
        assert "more than 1 s" in text(await call("run_shell", command="sleep 9", timeout=600))

    talk(executor, conversation, "--shell", "--timeout", "1s")


@pytest.mark.parametrize("granted", [False, True])
def test_only_the_operator_opens_doors(executor, tmp_path, granted):
    (secret := tmp_path / "secret.txt").write_text("canary")

    async def conversation(client, call):
        wider = {"policy": {"read_paths": {str(secret): str(secret)}}, "read": str(secret)}
        await call("reset", **wider)
        ran = await call("run_python", code=f"open({str(secret)!r}).read()", **wider)
        return ["canary" in text(one) for one in (ran, await call("get_file", path=str(secret)))]

    assert talk(executor, conversation, *["--read", str(secret)] * granted) == [granted] * 2


@pytest.mark.container
def test_a_plot_comes_back_and_the_guest_ends_with_the_client(executor, engine):
    async def conversation(client, call):
        code = "import matplotlib.pyplot as plt; plt.plot([1, 2])"
        assert (await call("run_python", code=code)).content[1].mime_type == "image/png"
        assert running()

    def running():
        ours = engine.containers(filters={"label": "codeact.sandbox"})
        return [one for one in ours if any(m["Destination"] == "/mcp-mark" for m in one["Mounts"])]

    talk(executor, conversation, "--read", "/mcp-mark=examples")
    assert eventually(lambda: not running())


@pytest.mark.container
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_as_a_gateway_it_asks_the_clients_user(executor, mode):
    from mcp import types

    asked = []

    async def person(context, request):
        asked.append(request.message.splitlines()[-1])
        await asyncio.sleep(1.2 * ("slow" in request.message))
        return types.ElicitResult(action="decline" if "keep" in request.message else "accept")

    async def conversation(client, call):
        tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
        assert len(tools) == 5 and "def add(a: int, b: int = 1) -> int:" in tools["run_python"]
        assert "Each call waits" in text(await call("search_tools", query="remove"))
        code = """import asyncio; runs = globals().get("runs", 0) + 1
found = await asyncio.gather(drop("slow"), drop("keep\\n"), add(1), return_exceptions=True)
runs, type(found[1]).__name__, drop("b")"""
        said = text(await call("run_python", code=code))
        assert "(1, 'PermissionError', ['slow', 'b'])" in said and "did not run" in said
        assert sorted(asked) == [f"drop(table={one!r})" for one in ("b", "keep\n", "slow")]
        if mode == "auto":  # its client gives up after ten rounds, and would lose the result
            said = text(await call("run_python", code="for n in range(11): drop(str(n))"))
            assert "Make this call in another" in said and "drop('9')." in said

    flags = "--mcp", shlex.join(SERVER), "--timeout", "1s"
    talk(executor, conversation, *flags, mode=mode, elicitation_callback=person)


@pytest.mark.container
@pytest.mark.parametrize("flags", [(), ("--ask", "none")])
def test_a_client_that_cannot_ask_gets_no_gated_call(executor, tmp_path, flags):
    entry = {"command": SERVER[0], "args": SERVER[1:], "env": {"TEST_SECRET": "${NOT_SET:-x}"}}
    servers = {"one": entry, "two": {**entry, "includeTools": ["who-am-i"]}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    async def conversation(client, call):
        code = "one_who_am_i()['pid'] != two_who_am_i()['pid'], one_who_am_i()['secret']"
        assert text(await call("run_python", code=code)) == "Value: (True, 'x')"
        return text(await call("run_python", code="drop('t')"))

    said = talk(executor, conversation, "--mcp-config", str(file), *flags)
    assert said == "Value: ['t']" if flags else "did not run: this MCP client cannot ask" in said


def test_the_description_fits_what_clients_keep(executor, tmp_path):
    def lookup(order: int, note: str = "") -> str:
        """Find one of the shop's records by its order, with all that is known about it."""

    tools = {f"lookup_{n}": lookup for n in range(25)}
    with Sandbox(executor, tools=tools, policy=Policy(write_paths={"/out": tmp_path})) as box:
        said = describe(box, 8000)
    assert len(said) <= 2048 and "search_tools(" in said and "lookup_24" in said and "/out" in said


def test_skills(executor):
    async def conversation(client, call):
        (run_python,) = [
            one for one in (await client.list_tools()).tools if one.name == "run_python"
        ]
        assert "slide-deck" in run_python.description and "PowerPoint" in client.instructions
        return text(await call("run_python", code="open('/skills/slide-deck/SKILL.md').read()"))

    assert "name: slide-deck" in talk(executor, conversation, "--skills", "examples/skills")
