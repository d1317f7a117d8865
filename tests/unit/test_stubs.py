"""What a model is told of its tools."""

import ast
import dataclasses
import datetime
import enum
from types import SimpleNamespace
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypeVar

import pydantic
import pytest
from mcp import types
from typing_extensions import TypedDict

from codeact import ConfigError, File, Policy, Tool
from codeact.prompting.tool_prompts import MAX_STUBS, describe_tools
from codeact_harness.tools import as_tools, show_call
from codeact_proto import MAX_MESSAGE_SIZE
from codeact_proto.v1.executor_pb2 import Assignment

Item = TypeVar("Item")


class State(enum.Enum):
    OPEN = "open"


class Ticket(pydantic.BaseModel):
    id: int = pydantic.Field(gt=0, alias="ticketId", description="Its number")
    state: State = State.OPEN
    replies: list["Ticket"] = []


@dataclasses.dataclass
class Page(Generic[Item]):
    items: list[Item]


class Filter(TypedDict):
    since: datetime.date
    tag: NotRequired[Literal["a", "b"] | None]


class Point(NamedTuple):
    x: float


def listed(name, inputs=None, outputs=None, instructions="", description="", **hints):
    tool = types.Tool(
        name=name,
        description=description,
        input_schema={"type": "object", **(inputs or {})},
        output_schema=outputs,
        annotations=types.ToolAnnotations(**hints),
    )
    server = SimpleNamespace(name="shop")
    session = SimpleNamespace(call_tool=None, instructions=instructions, server_info=server)
    return Tool.from_mcp_tool(session, tool)


def prompt(tools, size=MAX_STUBS, taken=()):
    return describe_tools(as_tools(tools), Policy(), size, taken)


def test_hints_are_spelled_out_with_each_type_once():
    def find(where: Filter, most: Annotated[int, pydantic.Field(le=9)] = 5) -> Page[Ticket]:
        """Find some."""

    async def move(ticket: Ticket, to: "Point", *, how: "Unknown" = object) -> tuple[Ticket, ...]:  # noqa: F821
        pass

    assert (
        as_tools([find, Tool(move, approve=print)]).stubs
        == '''\
class Filter(TypedDict):  # x['since']
    since: datetime.date
    tag: NotRequired[Literal['a', 'b'] | None]

class Page:  # x.items
    items: list[Ticket]

class Ticket:  # x.id
    id: int  # Its number, gt=0, in a dict that you pass, its key is 'ticketId'
    state: State = 'open'
    replies: list[Ticket] = []

class Point(NamedTuple):  # x.x
    x: float

class State(Enum):  # x.value
    OPEN = 'open'

def find(where: Filter, most: int = 5) -> Page:
    """Find some.
    most: le=9"""

def move(ticket: Ticket, to: Point, *, how: Unknown = ...) -> tuple[Ticket, ...]:
    """Each call waits for approval."""'''
    )


TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}, "required": ["next"]}


@pytest.mark.parametrize(
    ("schema", "annotation", "more"),
    [
        ({"anyOf": [{"type": "null"}, TEXT]}, "str | None", ""),
        ({"type": ["string", "null"]}, "str | None", ""),
        ({**TEXT, "nullable": True, "format": "date"}, "str | None", "format='date'"),
        ({"enum": ["a", 1, None]}, "Literal['a', 1] | None", ""),
        ({"enum": list(range(99))}, "X", "X = Literal[0, 1,"),
        ({"type": "object", "additionalProperties": NUMBER}, "dict[str, int]", ""),
        ({"items": {"$ref": "#/$defs/Node"}}, "list[Node]", "    next: Node"),
        ({"allOf": [{"$ref": "#/$defs/Node"}]}, "Node", ""),
        ({"allOf": [NODE, {"properties": {"n": NUMBER}}]}, "X", "Node\n    n: NotRequired[int]"),
        ({"properties": {"a-b": TEXT}}, "X", "'a-b': NotRequired[str],"),
        ({"title": "x):\n#", "properties": {"a": {"description": "b\nc\x1b"}}}, "X", r"# b c\x1b"),
    ],
)
def test_a_schema_as_an_argument_and_as_a_result(schema, annotation, more):
    def around(name):
        return {"type": "object", "properties": {name: schema}, "$defs": {"Node": NODE}}

    stubs = as_tools([listed("f", around("x"), around("result"))]).stubs
    assert f"def f(x: {annotation} = ...) -> {annotation}:" in stubs and more in stubs
    ast.parse(stubs)


def test_types_of_one_name_are_told_apart_and_odd_ones_cost_nothing():
    def user(kind):
        return {"type": "object", "title": "User", "properties": {"id": kind}, "required": ["id"]}

    odd = {"properties": {"x": {"$ref": "#/properties/x"}, "y": {"allOf": 7}}}
    tools = [listed(name, None, user(kind)) for name, kind in (("a", TEXT), ("b", NUMBER))]
    tools += [listed("c", None, user(TEXT)), listed("d", odd, description='"""\\u"')]
    stubs = as_tools(tools).stubs
    assert [line for line in stubs.splitlines() if line.startswith("def")] == [
        "def a() -> User:",
        "def b() -> User2:",
        "def c() -> User:",
        "def d(x=..., y=...):",
    ]
    assert stubs.count("class ") == 2 and ast.parse(stubs)


def test_a_stub_offers_only_what_is_taken_and_promises_only_what_comes():
    def grow(
        n: int = pydantic.Field(5, ge=1), why: str = pydantic.Field(description="A reason")
    ) -> File:
        return n + 1

    made = Tool(grow)
    assert made(why="x") == 6
    for arguments, message in (({"n": 0, "why": "x"}, "greater than"), ({}, "argument: 'why'")):
        with pytest.raises((ValueError, TypeError), match=message):
            made(**arguments)
    assert "(n: int = 5, why: str = ...) -> str:" in (text := as_tools([made]).stubs)
    assert "n: ge=1" in text and "why: A reason" in text and "the path of a file" in text

    pair = {"type": "array", "prefixItems": [TEXT, NUMBER]}
    branches = [{"properties": {"a": {**TEXT, "nullable": True}}}, {"properties": {"b": pair}}]
    inputs = {"oneOf": branches, "properties": {"c": {**TEXT, "default": None}}}
    either = listed("either_one", inputs, {"type": "object", "properties": {"result": pair}})
    assert either._bind((), {"a": None}).arguments == {"a": None}
    assert (
        as_tools([either, grow])
        .search("eitherOne")
        .startswith(
            "def either_one(c: str = ..., a: str | None = ..., b: tuple[str, int] = ...)"
            " -> list[str | int]:"
        )
    )
    assert "usually text" in as_tools([listed("bare")]).stubs


def test_annotations_and_instructions_come_through():
    made = listed("drop", instructions="Amounts are cents.", destructive_hint=True)
    for tool in (made, made.replace(name="other"), Tool(made, timeout=1)):
        assert tool.annotations == {"destructiveHint": True}
        assert "Destructive." in (text := prompt([tool])) and "Amounts are cents." in text
    assert Tool(print).annotations == {}


def test_a_prompt_shows_no_function_to_be_written():
    text = prompt([Tool(lambda name: 0, "manager", "Who they report to.")])
    assert "\nmanager(name)\n    Who they report to.\n" in text
    assert "def " not in text and "```python" not in text


def test_a_prompt_agrees_with_a_tools_own_concurrency():
    assert "8 run at once." in prompt([Tool(print)])
    text = prompt([Tool(print, max_concurrency=50)])
    assert "8 run at once, unless a function states its own" in text and "Up to 50 calls" in text


def many(count, words=40):
    def make(n):
        inputs = {"properties": {f"field_{n}": {**TEXT, "description": "word " * words}}}
        return listed(f"verb{n % 7}_thing{n}", inputs, None, "Long. " * 2000, f"Handles kind{n}.")

    return as_tools(list(map(make, range(count))))


def test_past_the_size_there_is_an_index_and_a_search():
    assert "\nverb0_thing0(" in prompt(few := many(150), 100_000)
    assert "verb0_thing0(" not in (text := prompt(few)) and all(name in text for name in few)
    assert "print(search_tools(" in text and "search_tools('shop') has the rest" in text
    assert "print(search_all_tools(" in prompt(few, taken=["search_tools"])
    assert few.search("shop").count("Long.") == 2000

    tools = many(1000, words=1000)
    assert len(before := prompt(tools)) < 8000
    assert tools.search("handling KIND917").startswith("def verb0_thing917(field_917: str = ...):")
    assert len(tools.search("handles")) < 12_000 and "Cut short" in tools.search("handles")
    assert tools.search("verb1_thing1, verb2_thing2").count("def ") == 2
    assert prompt(tools) == before
    assert Assignment(tools=tools.for_guest).ByteSize() < MAX_MESSAGE_SIZE


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("remove the users", "deleteUser"),
        ("天气", "weather"),
        ('name: "weather" NEAR( * -', "weather"),
        ("' OR 1=1; \0\ud800", None),
        ("", None),
    ],
)
def test_a_query_is_only_words(query, found):
    names = {"getUser": "", "deleteUser": "", "weather": "查询天气预报", "a": "", "b": ""}
    tools = as_tools([Tool(lambda: 0, name, desc) for name, desc in names.items()])
    assert tools.search(query, 1).startswith(f"def {found}(" if found else "No tool matches")


def test_the_size_is_checked():
    from codeact import CodeAct

    with pytest.raises(ConfigError, match="max_stubs must be a number"):
        CodeAct(max_stubs="8k")


def test_a_call_is_shown_whole_and_inert():
    import numpy

    shown = show_call("f", {"a\n": ["é\x1b\u200b" + "x" * 9000], "b": numpy.arange(5000)})
    assert shown.startswith(r"f(a\n=['é\x1b\u200bxxx") and "x" * 9000 in shown and "2500" in shown
