import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact.llm.base import Reply
from codeact.llm.extraction import extract_outputs
from codeact.llm.parsing import parse_reply
from codeact.llm.prompts import turn
from codeact.signatures.classes import as_fields


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("```python\nprint(1==1)\n# ---\n\n\nx = 2\n```", "print(1==1)\n# ---\n\n\nx = 2"),
        ("The log said: ```\ndisk full\n```\n```python\nprint(3)\n```", "print(3)"),
        ("```Python\nprint(9)\n```", "print(9)"),
        ("``` py3\nprint(9)\n```", "print(9)"),
        ('```python title="a.py"\nprint(9)\n```', "print(9)"),
        ("~~~python\nprint(9)\n~~~", "print(9)"),
        ("<code>print(9)</code>", "print(9)"),
        ("<code>\n  if 1:\n    x\n</code>", "if 1:\n  x"),
        ("Go:\r\n```python\r\nif 1:\r\n    x\r\n```\r\n", "if 1:\n    x"),
        ("1. Run:\n   ```python\n   if 1:\n       x\n   ```", "if 1:\n    x"),
        ("Run ```python\nif 1:\n    x\n```", "if 1:\n    x"),
        ("```python print(9)``` now", "print(9)"),
        ("```python\nprint(9)```", "print(9)"),
        ("```python\nprint(9)\n", "print(9)"),
        ("```python\na = 1\n```\nthen\n```python\nb = 2\n```", "a = 1\nb = 2"),
        ("```python\na\n```\nObservation: 5\n```python\nfinal_answer(5)\n```", "a"),
        ('```python\ns = """\n```sh\nls\n```\n"""\n```', 's = """\n```sh\nls\n```\n"""'),
        ("```python\nprint('```')  # it's ``` here\nx\n```", "print('```')  # it's ``` here\nx"),
        ("```python\nx = 'open\n```\nIt's done", "x = 'open"),
        ("```python\nprint('<think>')\n```", "print('<think>')"),
        ("Use <code>len</code>:\n```python\nlen(x)\n```", "len(x)"),
        ("Count the <code> elements.\n```python\nx\n```", "x"),
        ("Colour <code>#fff</code> it is.\n```python\nx\n```", "x"),
        ("Here is a ```python block:\n```python\nx\n```", "x"),
        ("<think>```python\nno\n```</think>```python\nyes\n```", "yes"),
        ("```python\nno\n```</think>\n```python\nyes\n```", "yes"),
        ("<think>```python\nno\n```", ""),
        ("````md\n```python\nno\n```\n````", ""),
        ("```bash\nrm -rf x\n```", ""),
        ("```\nprint(1)\n```", ""),
        ("```python\n\n```", ""),
        ("It is 9.", ""),
    ],
)
def test_selects_the_code(reply, code):
    assert parse_reply(reply).code == code


def test_the_thought_is_the_prose():
    assert parse_reply("<think>hm</think>Thought: Add.\n```python\n1\n```").thought == "Add."


@given(st.lists(st.text(), min_size=1))
def test_no_string_in_a_program_can_end_its_block(texts):
    code = "\n".join(f"print({text + '```'!r})" for text in texts)
    assert parse_reply(f"Look:\n```python\n{code}\n```\nDone.").code == code
    assert parse_reply(turn("Look:", code)).code == code


PIECES = [
    "```",
    "python",
    "\n",
    " ",
    "'''",
    '"',
    "#",
    "<code>",
    "</code>",
    "<think>",
    "</think>",
    "x",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_code_is_never_invented(reply):
    assert all(line.strip() in reply for line in parse_reply(reply).code.split("\n"))


@pytest.mark.parametrize(
    ("outputs", "reply", "expected"),
    [
        ("a: int, b", 'Sure: ```json\n{"a": "1", "b": [2], "why": 0}\n```', {"a": 1, "b": [2]}),
        ("a: float", "2.5", {"a": 2.5}),
        ("a: str", "42", {"a": "42"}),
        ("a", "It is {probably} 9.", {"a": "It is {probably} 9."}),
        ("a: dict", '{"k": 1}', {"a": {"k": 1}}),
        ("a: int", "```python\nfinal_answer(a=3)\n```", {"a": 3}),
    ],
)
def test_extracts_a_last_answer(outputs, reply, expected):
    assert extract_outputs(Reply(reply), as_fields(f"-> {outputs}")) == expected


@pytest.mark.parametrize(
    "reply", ["", "I give up", '{"a": "x"}', "```python\nfinal_answer(f())\n```"]
)
def test_invents_no_last_answer(reply):
    with pytest.raises(ValueError, match=r"no answer|valid integer"):
        extract_outputs(Reply(reply), as_fields("-> a: int"))
