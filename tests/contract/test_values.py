"""A value arrives equal and of the same type, or the error names the type."""

import pytest
from hypothesis import HealthCheck, given, settings

from codeact import TransferError
from tests.support.values import fingerprint, values

pytestmark = pytest.mark.any_linux


def test_a_last_expression_keeps_its_types(box):
    source = '[7**40, {"k"}, float("nan"), b"\\x00z", (1,), 1.0, {1: 2}]'
    assert fingerprint(box.run(source).value) == fingerprint(eval(source))


def test_variables_are_values_and_not_source(box):
    variables = {"floor": float("-inf"), "row": {"tags": [None, False]}, "s": "'''\\"}
    result = box.run('floor < 0, row["tags"][0] is None, len(s)', variables)
    assert result.value == (True, True, 4)


@pytest.mark.any_executor
@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors]
)
@given(value=values)
@pytest.mark.long
def test_any_nesting_makes_the_round_trip(box, value):
    assert fingerprint(box.run("v", {"v": value}).value) == fingerprint(value)


@pytest.mark.long
def test_a_140_mb_variable(sandbox):
    assert sandbox().run("len(text)", {"text": "q" * 140_000_000}).value == 140_000_000


def test_large_values_travel_every_way(sandbox):
    data = bytes(range(256)) * 20_000
    box = sandbox(tools={"flip": lambda value: value[::-1]})
    assert box.run("flip(data)", {"data": data}).value == data[::-1]
    assert box.run("final_answer(data)").answer.args == (data,)


def test_a_huge_last_expression_is_fetched_only_on_demand(box):
    result = box.run("list(range(10**6))")
    assert result.text.endswith("[list of length 1000000, cut short]")
    box.run("pass")
    with pytest.raises(TransferError, match="before the next step"):
        _ = result.value


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a = []; a.append(a); a", "a list contains itself"),
        ("a = []\nfor _ in range(100_000): a = [a]\na", "a list is nested"),
        ("import io; [io.StringIO()]", "type _io.StringIO"),
    ],
)
def test_a_value_that_cannot_travel_is_named_and_the_sandbox_lives_on(sandbox, code, message):
    box = sandbox()
    result = box.run(code)
    assert result.status == "ok" and result.text.startswith("[")
    with pytest.raises(TransferError, match=message):
        _ = result.value
    assert box.run("7").value == 7


def test_a_variable_that_cannot_travel_is_named(box):
    loop = []
    loop.append(loop)
    with pytest.raises(TransferError, match=r"'loop'.*contains itself"):
        box.run("1", {"fine": 1, "loop": loop})


def test_max_transfer_holds_both_ways(sandbox):
    box = sandbox(max_transfer="2m", tools={"make": lambda size: bytes(size)})
    under, over = 2**21 - 1000, 2**21 + 1
    assert len(box.run("v", {"v": bytes(under)}).value) == under
    assert box.run(f"len(make({under}))").value == under
    with pytest.raises(TransferError, match="max_transfer"):
        box.run("", {"v": bytes(over)})
    with pytest.raises(TransferError, match="max_transfer"):
        _ = box.run(f"bytes({over})").value
    assert "max_transfer" in box.run(f"make({over})").error.message
    assert "max_transfer" in box.run(f"make(bytes({over}))").error.message
