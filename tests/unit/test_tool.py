import asyncio
import dataclasses
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pydantic
import pytest

from codeact import ConfigError, ScriptTool, Tool, ToolCalls, Toolset, Vault, tool
from codeact_harness.tools.schemas import schema_function, self_contained
from codeact_harness.tools.toolbox import as_tools


def foo(x: int, y: str = "hello"):
    return x, y


def test_arguments_are_inferred():
    made = Tool(foo)
    assert made.args == {"x": {"type": "integer"}, "y": {"type": "string", "default": "hello"}}
    assert (made.name, made.arg_types, made.arg_desc) == ("foo", {"x": int, "y": str}, {})
    assert made.format_as_litellm_function_call() == {
        "type": "function",
        "function": {
            "name": "foo",
            "description": "",
            "parameters": {"type": "object", "properties": made.args, "required": ["x"]},
        },
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Where\n        it is.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\ncity : str\n    Where it is.",
        ":param city: Where it is.",
    ],
)
def test_descriptions_come_from_the_docstring(section):
    def weather(city: str, unit: Literal["C", "F"] = "C", *rest, **more): ...

    weather.__doc__ = f"The weather.\n\n{section}"
    made = Tool(weather, arg_desc={"unit": "Scale"})
    assert made.arg_desc == {"city": "Where it is.", "unit": "Scale"}
    assert list(made.args) == ["city", "unit"] and made.args["unit"]["enum"] == ["C", "F"]
    assert made.args["city"]["description"] == "Where it is."


def test_a_models_schema_stands_alone_even_if_it_is_recursive():
    class Node(pydantic.BaseModel):
        children: list["Node"]

    def walk(node: Node, lock: threading.Event = threading.Event()): ...  # noqa: B008

    args = Tool(walk).args
    assert args["node"]["required"] == ["children"] and "$ref" not in str(args)
    assert args["lock"] == {}


def test_definitions_that_multiply_stay_bounded():
    twice = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    assert len(str(self_contained({"$defs": twice, "$ref": "#/$defs/0"}))) < 20_000


def test_stated_arguments_are_enforced():
    made = Tool(
        lambda **given: given, "f", "Doc", {"n": {"type": "integer", "maximum": 5}}, {"s": float}
    )
    assert made(n=5, s="1.5") == {"n": 5, "s": 1.5} and made.arg_types == {"n": int, "s": float}
    with pytest.raises(ValueError, match="n: 6 is greater than the maximum"):
        made(n=6, s=1)
    with pytest.raises(TypeError, match="other"):
        made(n=1, s=1, other=2)


def test_a_schemas_names_need_not_be_pythons():
    schema = {"properties": {"from": {}, "max-count": {}, "to": {}}, "required": ["to"]}
    function, args = schema_function(schema, lambda given: given)
    assert Tool(function, args=args)("b", from_=(1,)) == {"to": "b", "from": [1]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arg_desc": {"xx": ""}}, "Did you mean 'x'"),
        ({"args": {"x": {"type": "int"}}}, "not valid JSON Schema"),
        ({"timeot": 1}, "Did you mean 'timeout'"),
        ({"timeout": 0}, "more than 0"),
        ({"max_calls": True}, "whole number"),
        ({"approve": True}, "must be a function"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Tool(foo, **options)


@pytest.mark.parametrize("verdict", [False, None, "no refunds", 1, RuntimeError("no refunds")])
def test_only_true_approves(verdict):
    asked, ran = [], []

    async def approve(name, arguments):
        asked.append((name, arguments))
        if arguments["x"] == 2 and isinstance(verdict, Exception):
            raise verdict
        return True if arguments["x"] == 1 else verdict

    def refund(x: int, y="all"):
        ran.append(x)

    made = Tool(refund, approve=approve)
    made("1")
    with pytest.raises(PermissionError, match="not approved") as raised:
        made(2)
    assert ran == [1] and asked[0] == ("refund", {"x": 1, "y": "all"})
    assert ("no refunds" in str(raised.value)) == ("no refunds" in str(verdict))


@pytest.mark.parametrize("sleep", [time.sleep, asyncio.sleep])
def test_timeout(sleep):
    made = Tool(lambda seconds: sleep(seconds), "nap", timeout="500ms")
    assert made(0) is None and asyncio.run(made.acall(0)) is None
    with pytest.raises(TimeoutError, match=r"no result came in 0\.5 s"):
        made(2)


@pytest.mark.parametrize("make", [lambda n: "x" * n, bytes, lambda n: ["x" * (n - 500)]])
def test_a_result_over_the_cap_is_refused_and_not_cut(make):
    made = Tool(lambda n: make(n), "f", max_result="1k")
    assert made(1024) == make(1024)
    with pytest.raises(ValueError, match="it ran, but its result is over 1 KiB"):
        made(1600)


@pytest.mark.parametrize("limit", [1, 3])
def test_concurrency(limit):
    running, most, together = [], [], threading.Barrier(limit, timeout=10)

    def work():
        running.append(1)
        together.wait()
        time.sleep(0.02)
        most.append(len(running))
        running.pop()

    made = Tool(work, max_concurrency=limit)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: made(), range(6)))
    assert max(most) == limit


def test_a_toolset_holds_state():
    @dataclasses.dataclass
    class Counter(Toolset):
        total: int

        @tool(max_result=1000)
        def add(self, n: int) -> int:
            self.total += n
            return self.total

        @property
        def broken(self):
            raise AssertionError

        def unmarked(self): ...

    class Named(Counter):
        name = "my-sum"

        @tool
        @staticmethod
        def zero():
            return 0

    (add,) = Counter(10).to_tools()
    assert (add.name, list(add.args), add(1), add(2)) == ("counter_add", ["n"], 11, 13)
    assert add._limits.max_result == 1000
    assert list(as_tools([Named(0), foo])) == ["my_sum_add", "my_sum_zero", "foo"]
    with pytest.raises(ConfigError, match="Pass an instance"):
        as_tools([Named])
    with pytest.raises(ConfigError, match="Mark its methods"):
        Toolset().to_tools()


def test_renaming_keeps_the_terms():
    renamed = as_tools({"bar": Tool(foo, approve=lambda *_: False)})["bar"]
    with pytest.raises(PermissionError, match="bar"):
        renamed(1)


def deny(name, arguments):
    return False


@pytest.mark.parametrize("name", ["approve", "aprove", "timeout", "name", "desc", "func", "args"])
def test_a_tool_cannot_be_changed(name):
    for made in Tool(foo), ScriptTool("s", "A script.", {}, "pass"):
        with pytest.raises(ConfigError, match="replace"):
            setattr(made, name, deny)
        with pytest.raises(AttributeError, match="replace"):
            delattr(made, name)


def test_nor_can_its_arguments_though_a_copy_of_them_can():
    made = Tool(foo)
    for table in made.args, made.args["x"], made.arg_types, made.arg_desc:
        with pytest.raises(ConfigError, match="replace"):
            table["maximum"] = 5
    made.format_as_litellm_function_call()["function"]["parameters"]["properties"]["x"].clear()
    assert json.loads(json.dumps(made.args))["x"] == {"type": "integer"}


def test_a_subclass_keeps_its_own_state():
    class Counted(Tool):
        def __init__(self):
            super().__init__(foo)
            self.calls = 0

    (made := Counted()).calls += 1
    assert made.replace(name="bar").calls == 1
    with pytest.raises(ConfigError, match="replace"):
        made.approve = deny


@pytest.mark.parametrize(
    "gate",
    [
        lambda made: made.replace(approve=deny),
        lambda made: Tool(made, approve=deny),
        tool(approve=deny),
    ],
)
def test_one_term_is_replaced_and_the_rest_stays(gate):
    made = Tool(foo, "bar", "Doc", {"x": {"maximum": 5}}, arg_desc={"y": "Why"}, max_result=1000)
    gated = gate(made)
    assert gated.format_as_litellm_function_call() == made.format_as_litellm_function_call()
    with pytest.raises(PermissionError, match="bar"):
        gated(1)
    assert made(1) == gated.replace(approve=None)(1) == (1, "hello")
    with pytest.raises(ValueError, match="over"):
        gated.replace(approve=None)(1, "y" * 2000)


def test_replace_checks_what_it_is_given_and_shares_the_slots():
    made = Tool(foo, max_concurrency=1)
    other = made.replace(name="bar", desc="New")
    assert (other.name, other.desc, made.name, made.desc) == ("bar", "New", "foo", "")
    assert other._limits._slots is made._limits._slots
    assert made.replace(max_concurrency=2)._limits._slots is not made._limits._slots
    for wrong in {"aprove": deny}, {"timeout": 0}, {"name": "a b"}:
        with pytest.raises(ConfigError):
            made.replace(**wrong)


def test_a_term_that_is_set_on_a_function_is_refused():
    (marked := tool(lambda: 1)).approve = deny
    with pytest.raises(ConfigError, match=r"would be ignored.*replace"):
        as_tools({"f": marked})


def test_stacked_terms_add_up():
    with pytest.raises(PermissionError):
        Tool(tool(timeout=5)(tool(approve=deny)(lambda: 1)), "f")()


def test_two_names_that_python_reads_as_one_are_refused():
    with pytest.raises(ConfigError, match="Two tools"):
        as_tools({"\u00b5": foo, "\u03bc": foo})
    with pytest.raises(ConfigError, match="cannot be called"):
        Tool(foo, "\ufb01nal_answer")


def test_tool_calls():
    openai = {"type": "function", "function": {"name": "foo", "arguments": '{"x": 2}'}}
    calls = ToolCalls.from_dict_list([{"name": "foo", "args": {"x": 1}}, openai]).tool_calls
    assert [call.execute([foo]) for call in calls] == [(1, "hello"), (2, "hello")]
    with pytest.raises(ConfigError, match="no tool 'foo'"):
        calls[0].execute({"fob": foo})


@pytest.mark.parametrize(
    "path", ["../out", "/out", "/data/../out", "door/out", "link", "a\x1b", ""]
)
def test_a_vault_write_stays_inside(tmp_path, path):
    (write,) = Vault(tmp_path / "vault").to_tools()
    (tmp_path / "vault/door").symlink_to(tmp_path)
    (tmp_path / "vault/link").symlink_to(tmp_path / "out")
    with pytest.raises((ValueError, OSError)) as raised:
        write(path, "x")
    assert not (tmp_path / "out").exists() and str(tmp_path) not in str(raised.value)
    assert (write.name, write("a/b.txt", "x")) == ("vault_write", "/data/a/b.txt")
    assert (tmp_path / "vault/a/b.txt").read_text() == "x"


def test_a_vault_fills_up(tmp_path):
    vault = Vault(tmp_path, max_size="16k")
    for _ in range(2):  # replacing a file frees its room
        vault.write("a", bytes(12_000))
    with pytest.raises(ValueError, match="full"):
        vault.write("b", bytes(12_000))
    assert Vault(tmp_path, max_size="32k").write("b", bytes(12_000))


def test_a_model_is_not_shown_the_docstring_of_tool_calls():
    assert "Attributes" not in str(ToolCalls.model_json_schema())
