import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact.messages import NativeCall, Reply
from codeact.prompting.prompts import turn
from codeact.replies.extraction import extract_outputs, has_no_answer, json_objects
from codeact.replies.parsing import parse_reply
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
        ("```python\na = 1\n```\nthen\n```python\nb = 2\n```", "a = 1"),
        ("```python\na\n```\nObservation: 5\n```python\nfinal_answer(5)\n```", "a"),
        ('```python\ns = """\n```sh\nls\n```\n"""\n```', 's = """\n```sh\nls\n```\n"""'),
        ("```python\nprint('```')  # it's ``` here\nx\n```", "print('```')  # it's ``` here\nx"),
        ("```python\nx = 'open\n```\nIt's done", "x = 'open"),
        ("```python\nprint('<think>')\n```", "print('<think>')"),
        ("Use <code>len</code>:\n```python\nlen(x)\n```", "len(x)"),
        ("<code>df</code> is the table, so:\n```python\nx\n```", "x"),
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
        ("<execute>\nfinal_answer(2)\n</exec", "final_answer(2)"),
        ("<code>\nx\n</", "x"),
        ("<code>\nprint('</co')", "print('</co')"),
        ("<code>\nfirst\n</code>\n```python\nsecond\n```", "first"),
        ("final_answer(answer=4583)", "final_answer(answer=4583)"),
        ("<think>Done.</think>\nfinal_answer(\n  [1, 2]\n)\n", "final_answer(\n  [1, 2]\n)"),
        ("final_answer(1) is what I would call", ""),
        ("print(f())\nOutput: 41\nfinal_answer(41)", ""),
        ("```\nprint(f())\n```\nfinal_answer(41)", ""),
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
def test_a_reply_ends_with_its_first_block(first, invention, answer):
    parsed = parse_reply("Go.\n" + in_blocks(first, invention, answer))
    assert (parsed.code, parsed.thought) == (first, "Go.")
    assert parsed.later_blocks and parsed.rest.endswith(f"{answer}\n```")


@pytest.mark.parametrize("answer", ["final_answer(t)", "final_answer(round(t, 2))"])
def test_what_a_later_block_holds_plays_no_part(answer):
    parsed = parse_reply(in_blocks("print(t)", "Then:", answer))
    assert (parsed.code, parsed.later_blocks) == ("print(t)", 1)


@pytest.mark.parametrize(
    ("reply", "is_closed"),
    [
        ("```python\nx\n```", True),
        ("```python\nx\n```\nThe outp", True),
        ("<code>\nx\n</code>", True),
        ("```python\nx\n``", False),
        ('```python\ns = """\n```\nstill the string', False),
        ("```python\nprint('``` still", False),
        ("Use <code>len</code> like", False),
        ("<think>```python\nx\n```\nor", False),
    ],
)
def test_whether_more_text_could_add_to_the_code(reply, is_closed):
    assert parse_reply(reply).is_closed is is_closed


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
        ("a: float", '```python\n{"a": 669.0}\n```', {"a": 669}),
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


@pytest.mark.parametrize(
    ("reply", "has_none"),
    [
        ("NO ANSWER", True),
        ("**No answer.**", True),
        ("The tool kept failing.\nNO ANSWER", True),
        ('{"a": "no answer"}', True),
        ("```python\nfinal_answer('No answer')\n```", True),
        ("<think>Or NO ANSWER?</think>Oslo", False),
        ('{"a": "12 calls ended as NO ANSWER"}', False),
        ('{"a": "The customer got no answer."}', False),
    ],
)
def test_a_last_call_may_say_that_it_has_no_answer(reply, has_none):
    assert has_no_answer(Reply(reply), as_fields("-> a: str")) is has_none
