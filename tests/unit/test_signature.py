from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import Field as Constraint

from codeact import OutputField, Signature, SignatureError
from codeact.signatures.classes import as_fields
from codeact.signatures.validation import Field, Fields
from codeact_harness.common import Validator
from tests.support.values import Colour


def test_names_and_types():
    fields = as_fields("a, b: dict[str, int | None] -> c: Literal['x->y', 2], d: list[date]")
    assert [(field.name, field.type) for field in fields.inputs + fields.outputs] == [
        ("a", Any),
        ("b", dict[str, int | None]),
        ("c", Literal["x->y", 2]),
        ("d", list[date]),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question", 'exactly one "->"'),
        ("a -> b -> c", 'exactly one "->"'),
        ("a ->", "no output"),
        ("a -> a", "a appears twice"),
        ("a b -> c", "not a list of"),
        ("a=1 -> c", "not a list of"),
        ("a): pass\ndef f(b -> c", "not a list of"),
        ("a -> b: flaot", "Did you mean 'float'"),
        ("a -> b: int[str]", "not a usable type"),
        ("a -> b: __import__('os')", "not a usable type"),
        ("a -> history", "pick another name"),
        ("final_answer -> b", "cannot be called"),
        (None, "must be a str"),
    ],
)
def test_a_malformed_signature_says_why_and_shows_a_good_one(text, cause):
    with pytest.raises(SignatureError, match="Write it like") as raised:
        as_fields(text)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1, "x"), {}), ((1,), {"b": "x"}), (({"a": "1", "b": "x"},), {})]
)
def test_answers_bind_like_arguments(args, kwargs):
    assert as_fields("-> a: int, b").check_outputs(args, kwargs) == {"a": 1, "b": "x"}


@pytest.mark.parametrize(
    ("args", "kwargs", "reason"),
    [
        ((1,), {}, "b is missing"),
        ((1, 2, 3), {}, "takes 2"),
        ((1, 2), {"a": 1}, "given twice"),
        ((1, 2), {"c": 1}, "no field 'c'"),
        (("x", 2), {}, "a: Input should be a valid integer"),
    ],
)
def test_a_wrong_answer_has_a_reason(args, kwargs, reason):
    with pytest.raises(ValueError, match=reason):
        as_fields("-> a: int, b").check_outputs(args, kwargs)


def test_an_answer_that_breaks_its_check_is_only_a_wrong_answer():
    with pytest.raises(ValueError, match=r"^a: "):
        Fields((), (Field("a", Colour),)).check_outputs((np.zeros(2, "i1,i1"),), {})


def test_a_class_with_a_plain_attribute_is_refused():
    class Forgot(Signature):
        question: str
        answer: str = OutputField()

    with pytest.raises(SignatureError, match="question is neither an InputField"):
        as_fields(Forgot)


def test_a_long_list_is_checked_to_its_end_and_as_a_whole():
    check, numbers = Validator(list[int]), list(range(25_000))
    assert check([*map(str, numbers)], "xs") == numbers
    with pytest.raises(ValueError, match=r"xs\.25000:"):
        check([*numbers, "x"], "xs")
    with pytest.raises(ValueError, match="at most"):
        Validator(Annotated[list[int], Constraint(max_length=20_000)])(numbers, "xs")
