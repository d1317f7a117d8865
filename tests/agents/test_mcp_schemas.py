"""One odd tool or page never costs a server's other tools."""

import json
import sys

import pytest

from codeact import Tool

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
PAIR = {"type": "array", "items": [{"type": "integer"}, {"type": "string"}], "maxItems": 2}
LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}


def serve(pages):
    return Tool.from_mcp_server(
        [sys.executable, "tests/support/odd_mcp_server.py", json.dumps(pages)]
    )


def listed(name, x=None, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"x": x or {}}, **more}}


# Each tool, a value that it takes, and one that it refuses if it can be checked.
CASES = [
    (listed("declared", PAIR, **{"$schema": DRAFT_7}), [1, "a"], ["a", 1]),
    (listed("undeclared", PAIR), [1, "a"], ["a", 1]),
    (listed("new", {"type": "array", "prefixItems": [{"type": "integer"}]}), [1], ["a"]),
    (listed("old", {"minimum": 1, "exclusiveMinimum": True}, **{"$schema": DRAFT_4}), 2, 1),
    (listed("later_word", {"prefixItems": [False]}, **{"$schema": DRAFT_7}), [1], None),
    (
        listed(
            "beside_a_reference",
            {"$ref": "#/definitions/n", "maximum": 1},
            **{"$schema": DRAFT_7, "definitions": {"n": {"type": "integer"}}},
        ),
        2,
        "a",
    ),
    (listed("letters", LETTERS), "Ærø", "a1"),
    (listed("bad_pattern", {"type": "string", "pattern": "("}), "a", 1),
    (listed("bad_type", {"type": "text", "description": "Any."}), "a", None),
    (listed("odd_keys", {"patternProperties": {r"\p{L}": {}}}), {"a": 1}, None),
    (listed("foreign", {"type": "x"}, **{"$schema": "https://a.test/own"}), "a", None),
    (
        {**listed("output"), "outputSchema": {"type": "object", "properties": {"x": LETTERS}}},
        "a",
        None,
    ),
    ({"name": "no_schema"}, "a", None),
    ({"name": "no_type", "inputSchema": {"properties": {"x": {"type": "string"}}}}, "a", 1),
    ({"name": "bad_properties", "inputSchema": {"type": "object", "properties": [1]}}, "a", None),
]


@pytest.fixture(scope="module")
def tools():
    with serve({"null": {"tools": [{"no": "name"}, *(tool for tool, _, _ in CASES)]}}) as tools:
        yield {tool.name: tool for tool in tools}


@pytest.mark.parametrize(
    ("listing", "good", "bad"), CASES, ids=[one["name"] for one, _, _ in CASES]
)
def test_each_schema_is_read_in_its_own_dialect(tools, listing, good, bad):
    tool = tools[listing["name"]]
    assert tool(x=good) == {"name": tool.name, "x": good}
    offered = json.dumps(tool.format_as_litellm_function_call())
    assert "$schema" not in offered and "p{L}+" not in offered and '"items": [' not in offered
    if bad is not None:
        with pytest.raises(ValueError, match=r"\(\): x"):
            tool(x=bad)


def page(*names, **more):
    return {"tools": list(map(listed, names)), **more}


@pytest.mark.parametrize(
    "pages",
    [
        {"null": page("a", nextCursor=""), "": page("b")},
        {"null": page("a", "b", nextCursor="")},  # it takes that for the end, and refuses it
        {"null": page("a", nextCursor="1"), "1": page("b", nextCursor="1")},
        {"null": page("a", nextCursor="1"), "1": page(nextCursor="2"), "2": page("a", "b")},
        {"null": page("a", nextCursor="0"), "150": page("b")}
        | {str(n): page(nextCursor=str(n + 1)) for n in range(150)},
    ],
)
def test_each_tool_comes_once(pages):
    with serve(pages) as tools:
        assert [tool.name for tool in tools] == ["a", "b"]


def test_names_that_would_clash_each_get_their_own():
    with serve({"null": page("get-x", "get_x", "get.x", "get_x_2")}) as tools:
        reached = {tool.name: tool()["name"] for tool in tools}
    assert reached == {
        "get_x_3": "get-x",
        "get_x": "get_x",
        "get_x_4": "get.x",
        "get_x_2": "get_x_2",
    }
