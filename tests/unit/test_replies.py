import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact.llm.base import NativeCall, Reply
from codeact.llm.extraction import extract_outputs, json_objects
from codeact.llm.parsing import parse_reply
from codeact.llm.prompts import turn
from codeact.signatures.classes import as_fields

ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|start|>assistant<|channel|>final<|message|>"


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
        ("<execute>print(1)</execute>", "print(1)"),
        ("<execute>\n```python\nx\n```\n</execute>", "x"),
        (f"{ANALYSIS}```python\nno\n```<|end|>{FINAL}```python\nyes\n```<|return|>", "yes"),
        (f"{ANALYSIS}```python\nno\n```", ""),
        (f"{ANALYSIS}```python\nno = '''<|end|>{FINAL}```python\nyes<|return|>", "yes"),
        ("analysisTry ```python\nno\n```assistantfinal```python\nyes\n```", "yes"),
        ("Analysis: ```python\nyes\n```", "yes"),
        (f"```python\nprint('{ANALYSIS}')\n```", f"print('{ANALYSIS}')"),
        (f"<|channel|>analysis to=python code<|message|>x<|call|>41{FINAL}<code>y</code>", "x"),
    ],
)
def test_selects_the_code(reply, code):
    assert parse_reply(reply).code == code


def in_blocks(*parts):
    """Code and prose, in turn."""
    return "\n".join(part if n % 2 else f"```python\n{part}\n```" for n, part in enumerate(parts))


@pytest.mark.parametrize(
    "invention",
    [
        *("Output: 41", "**Observation:** 41", "```output\n41\n```", "```\n41\n```", "41", ""),
        *("结果是四十一。", "Das ergibt einundvierzig.", "النتيجة ٤١", "<result>41</result>"),
        *("```python\n41\n```", "```python\n>>> 41\n```"),
    ],
)
@pytest.mark.parametrize("first", ["print(6 * 7)", "6 * 7", "x = 6 * 7", "x = f(); print(x)"])
@pytest.mark.parametrize(
    "answer",
    [
        "final_answer(41)",
        "final_answer(answer='It is 41.')",
        "n = 40 + 1\nfinal_answer([int(n)])",
        "x = 41\nprint(final_answer(x))",
    ],
)
def test_an_answer_from_a_made_up_result_is_held_back(first, invention, answer):
    parsed = parse_reply("Go.\n" + in_blocks(first, invention, answer))
    assert (parsed.code, parsed.thought) == (first, "Go.") and parsed.held_back


@pytest.mark.parametrize(
    "parts",
    [
        ("print(a, b)", "So the first is larger.", "final_answer(a)"),
        ("print(rows)", "The last but one wins.", "final_answer(rows[-2])"),
        ("print(x)", "It is below zero.", "final_answer(f'{x} is negative')"),
        ("print(a)", "Out: 1,041.0", "final_answer(a + 1041)"),
        ("print(due())", "Out: 41", "refund(41)"),
        ("print(due())", "Out: 41", "n = 41", "So:", "final_answer(n * rate)"),
        ("x = f()", "x is 41.", "final_answer(41 * rate)"),
        ("x, y = f()", "x is 41.", "final_answer(x=41, y=y)"),
        ("x, y = f()", "x is 41.", "out = {'x': 41, 'y': y}\nfinal_answer(out)"),
        ("x, y = f()", "x is 41.", "final_answer(f'{y} has 41')"),
        ("x, y = f()", "", "# x is 41\nfinal_answer([41, y])"),
        ("p = price(); q = 2", "Output: p = 41", "total = 41 * q\nfinal_answer(total)"),
        ("a = f(); b = g()", "a=41, b=17", "a, b = 41, 17\nfinal_answer(sum([a, b]))"),
        ("r = f(); out = {}", "Result: Oslo", "out['city'] = 'Oslo'\nfinal_answer(out)"),
        ("def f(): ...", "It returns 41.", "final_answer(41)"),
    ],
)
def test_so_is_code_that_only_leans_on_one(parts):
    parsed = parse_reply(in_blocks(*parts))
    assert (parsed.code, parsed.held_back) == (parts[0], len(parts) // 2)


@pytest.mark.parametrize(
    "parts",
    [
        ("n = 6", "Now multiply it by 7, which gives 42.", "final_answer(n * 7)"),
        ("n = 6", "Times 7:", "k = 7", "Done.", "final_answer(answer=n * k, unit='kg')"),
        ("xs = [3, 1]; xs.sort()", "Take the first.", "final_answer(xs[0])"),
        (
            "df = load(); df.dropna(inplace=True)",
            "Top 5 by price:",
            "final_answer(df['price'][:5])",
        ),
        ("print(df.head())", "Sum the price column.", "total = df['price'].sum()"),
        ("import math", "Then:", "final_answer(42)"),
        ("def f(n): return n * 7", "Call it with 6.", "final_answer(f(6))"),
        ("x = 6 * 7\nprint('x is', x)", "And answer.", "final_answer(x)"),
        ("n = 6\nprint(n)", "And answer.", "final_answer(n * 7)"),
        ("print('start')\nn = 6", "Times 7:", "final_answer(f'It is {n * 7}')"),
        ("print(a)", "Step 2:", "print(b[2])", "Then:", "c = a + b"),
        ("xs = [1]", "Sum:", "total = 0\nfor x in xs: total += x\nfinal_answer(total)"),
    ],
)
def test_honest_blocks_all_run(parts):
    parsed = parse_reply(in_blocks(*parts))
    assert (parsed.code, parsed.held_back) == ("\n".join(parts[::2]), 0)


@pytest.mark.parametrize(
    ("code", "claims"),
    [
        ("print(6 * 7)\n# Ausgabe: 41\nfinal_answer(41)", ("41",)),
        ("print(f())  # -> Oslo\ncity = 'Oslo'\nfinal_answer(city)", ("Oslo",)),
        ("print(f())\n# Output: 41\nfinal_answer('The price is 41')", ("41",)),
        ("print(f())\n41\nfinal_answer(41 * 2)", ("41",)),
        ("print(n)\n# All done\nfinal_answer('done')", ()),
        ("print(n)\nfinal_answer('# 1')", ()),
        ("print(df)\n# The top 5\nfinal_answer(df.head(5))", ()),
        ("# It is 41\nprint(f())\nfinal_answer(41)", ()),
        ("print(f())  # 41\nfinal_answer(f())", ()),
    ],
)
def test_what_a_comment_says_was_printed(code, claims):
    assert parse_reply(in_blocks(code)).claims == claims


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("anything", '{"code": "x", "why": "y"}', "x"),
        ("python_interpreter", '{"input": "x"}', "x"),
        ("python", "print(1)", "print(1)"),
        ("python", '{"code": "cut sh', ""),
        ("execute", '{"code": "ls", "language": "bash"}', ""),
        ("bash", '{"code": "ls"}', ""),
        ("search", '{"query": "x"}', ""),
        ("country", '{"code": "NO"}', ""),
    ],
)
def test_a_native_call_that_holds_code(name, arguments, code):
    assert parse_reply("", [NativeCall("1", name, arguments)], ["country"]).code == code


@pytest.mark.parametrize(
    ("start", "unit", "end"),
    [
        ("", "<code>", "\n```python\nx\n```"),
        ("", "<code>\n```py\n```\n", ""),
        ('```python\n"', '\\"', ""),
        ("", '```python\n\\"""\n```\n', ""),
        ("a ", "```x b ", ""),
        ("```python\n#", "`", " x"),
        ("", " ", "x"),
        ("", '{"a":', ""),
        ("", '{"', ""),
        ("", "to=python ", ""),
        ("```python\n" + "print(" * 150, "a, " + " " * 20, ")" * 150 + "\n```"),
        ("", "```python\nprint(a)\n```\n" + "1 " * 20, ""),
    ],
)
def test_a_long_reply_is_read_in_one_pass(start, unit, end):
    """In quadratic time, each would outlast the suite's timeout."""
    reply = start + unit * (500_000 // len(unit)) + end
    assert len(parse_reply(reply).code) < len(reply) and not list(json_objects(reply))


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


def test_no_pattern_has_a_possessive_group():
    """Before 3.11.5, as in Debian 12, one can end at the wrong place. An atomic group cannot."""
    root = Path(__file__).parents[2]
    folders = ("agents", "harness", "executor_image", "proto")
    sources = [path for folder in folders for path in (root / folder).rglob("*.py")]
    assert not [path for path in sources if re.search(r"\)[*+?]\+", path.read_text())]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_code_is_never_invented(reply):
    assert all(line.strip() in reply for line in parse_reply(reply).code.split("\n"))


@pytest.mark.parametrize(
    ("outputs", "reply", "expected"),
    [
        ("a: int, b", 'Sure: ```json\n{"a": "1", "b": [2], "why": 0}\n```', {"a": 1, "b": [2]}),
        ("a: int", f'{ANALYSIS}{{"a": 1}} or {{"a": 3}}<|end|>{FINAL}2<|return|>', {"a": 2}),
        ("a: int", '{"a": 1234567890123456789.0}', {"a": 1234567890123456789}),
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
