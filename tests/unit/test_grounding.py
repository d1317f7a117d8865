from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from codeact.replies.grounding import Evidence


def having_seen(text):
    evidence = Evidence()
    evidence.add(text)
    return evidence


class Invoice(pydantic.BaseModel):
    total: float
    copies: int = 7


@dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        (669.0, "669"),
        (669, "Value: np.float64(668.7)"),
        (3.14, "3.14159"),
        (2.68, "2.675"),
        (2.67, "2.675"),
        (1234.5, "$1,234.50"),
        (234, "id,1,234,5"),
        (-5, "change: -5"),
        (5, "2024-03-05"),
        (0.000012, "1.2e-05"),
        (0.5, "p=.5"),
        (10**30 + 1, "1000000000000000000000000000001"),
        (Decimal("19.90"), "19.9"),
        ("4583", "4583"),
        ({"a": [1, (2.0,)]}, "1 and 2."),
        (Invoice(total=12), "12"),
        (True, ""),
        ("Oslo", ""),
        (None, ""),
    ],
)
def test_a_number_that_was_seen_or_rounded_is_grounded(value, seen):
    assert having_seen(seen).unseen_number(value) is None


@pytest.mark.parametrize(
    ("value", "seen", "unseen"),
    [
        (1.23456789, "", "1.23456789"),
        (670, "669", "670"),
        (3.15, "3.14159", "3.15"),
        (3.14159, "3.14", "3.14159"),
        (458, "4583", "458"),
        (5, "-5", "5"),
        (10**30 + 1, "1000000000000000000000000000000", "1000000000000000000000000000001"),
        ("1,234", "1", "1234"),
        ({"a": [1, 2]}, "1", "2"),
        (Invoice(total=13), "12", "13.0"),
        (Point(2), "1", "2"),
        (float("inf"), "1", "Infinity"),
        (Decimal("1e999999999999999"), "1", "1E+999999999999999"),
    ],
)
def test_any_other_number_is_not(value, seen, unseen):
    assert str(having_seen(seen).unseen_number(value)) == unseen


@pytest.mark.parametrize(
    ("code", "guess"),
    [
        ("print(6 * 7)\n# Ausgabe: 41\nfinal_answer(41)", "41"),
        ("print(f())\nfinal_answer(answer=41)", "41"),
        ("for x in f():\n    if x: print(x)\nfinal_answer(answer=30)", "30"),
        ("print(f())\nn = 41\nfinal_answer(n)", "41"),
        ("print(f())\n# Output: 41\nfinal_answer('The price is 41')", "41"),
        ("print(f())  # 41\nfinal_answer(41 * 2)", "41"),
        ("print(f())\nn = 41\nprint('Done')\nfinal_answer(n)", "41"),
        ("%time d = f()\nprint(d)\nfinal_answer(41)", "41"),
        ("if x:\n    print(f())\n    final_answer({'n': [41]})", "41"),
        ("print(91 % 7 != 0)  # True\nfinal_answer(True)", "True"),
        ("print(f())  # -> berg\nfinal_answer('Berg')", "berg"),
        ("print(f())\nfinal_answer(-42)", "-42"),
        ("print(f())\nfinal_answer(-17)", None),
        ("print(n)\nfinal_answer({'top_10': 'report_v2.txt'})", None),
        ("print(n)\nfinal_answer(2**100)", None),
        ("print(n)\nfinal_answer('# 1')", None),
        ("print(f())  # -> Oslo\ncity = 'Oslo'\nfinal_answer(city)", "Oslo"),
        ("print(f())  # -> Bergen\nfinal_answer('Bergen')", None),
        ("print(f())\nfinal_answer(42)", None),
        ("print(n)\n# All done\nfinal_answer('done')", None),
        ("print(df)\n# The top 5\nfinal_answer(df.head(5))", None),
        ("print(t)\nfinal_answer(round(t, 2))", None),
        ("print(xs)\nn = 0\nfor x in xs: n += x\nfinal_answer(n)", None),
        ("print('hi')\nfinal_answer(41)", None),
        ("final_answer(41)", None),
    ],
)
def test_an_answer_that_was_typed_before_the_output_came(code, guess):
    assert having_seen("42 Bergen, -17").guess_in(code, None) == guess


def test_a_guess_is_refused_until_an_output_has_it():
    evidence = having_seen("16273")
    assert evidence.guess_in("print(days)\nn = 2458\nfinal_answer(n)", [2458]) == "2458"
    evidence.add_beside_code("n = 2458", "n = 2458")
    assert evidence.guess_in("final_answer(float(n))", [2458.0]) == "2458"
    assert evidence.guess_in("final_answer(days)", [16273]) is None
    evidence.add("2458")
    assert evidence.guess_in("final_answer(n)", [2458]) is None


def test_a_value_may_be_of_any_depth():
    value = 5
    for _ in range(5000):
        value = {"a": value}
    assert having_seen("4").unseen_number(value) == 5
