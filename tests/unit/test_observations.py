"""From a step's streams and a task's inputs to what the model reads."""

import dataclasses
import re
from collections import deque

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact import ConfigError, File, StepError, StepResult
from codeact.prompting import previews, prompts
from codeact.prompting.observations import Observer
from codeact_harness.sandbox.output import Stream
from codeact_proto.notebook_syntax import translate

LIBRARY = (
    "/usr/lib/python3/dist-packages/fit/model.py:7: FitWarning: no luck\nSee the docs.\n  fit()\n"
)


def observe(limit=20_000, **fields):
    return Observer(limit).whole(StepResult(step=1, status="ok", state="kept", **fields))


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("\r 10%\r 50%\r100%\n", "100%"),
        ("a,b\r\n1,2\r\n", "a,b\n1,2"),
        ("working\rdone\x1b[K\n", "done"),
        ("abcdef\rxy", "xycdef"),
        ("|\b/\b-", "-"),
        ("\x1b[1;31mred\x1b[0m \x1b]8;;url\x07link\x1b]8;;\x07", "red link"),
        ("outer 0\n\rinner 0\x1b[A\router 1\n\rinner 1\n", "outer 1\ninner 1"),
        ("one\ntwo\n\x1b[2A\x1b[Jnew\n", "new"),
        ("\x1b[999999999999A\x1b[999999999B\x1b[999999999Gx", "x"),
        ("  kept  \n\tas it is", "  kept  \n\tas it is"),
        (
            'T:\n  File "/opt/codeact/a.py", line 1\n    f()\n  File "<step 1>"\n',
            'T:\n  File "<step 1>"',
        ),
    ],
)
def test_the_final_state_of_the_screen(written, seen):
    assert observe(stdout=written) == seen


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        (LIBRARY * 3, "fit/model.py: FitWarning: no luck [3 times]\nSee the docs."),
        (
            "<step 1>:2: UserWarning: a\n  f()\nlog\n<step 1>:5: UserWarning: a\n  g()\n",
            "<step 1>:2: UserWarning: a [2 times]\n  f()\nlog",
        ),
        ("/opt/codeact/x.py:9: UserWarning: a\n  ours()\n", "UserWarning: a"),
        (
            " 0%|<step 1>:2: ChainError: a\n  f()\n" * 2,
            " 0%|<step 1>:2: ChainError: a [2 times]\n  f()",
        ),
        ("/opt/codeact/x.py:-1: RuntimeWarning: a\n", "RuntimeWarning: a"),
        ("findfont: a\nWARNING: b\n" * 3, "findfont: a [3 times]\nWARNING: b [3 times]"),
        ("try\nok\ntry\nbad\ntry\ntry\ntry\n", "try\nok\ntry\nbad\ntry [3 times]"),
        ("twice\ntwice\n", "twice\ntwice"),
        ("Traceback:\n  here\nKeyError\n" * 3, "\n".join(["Traceback:\n  here\nKeyError"] * 3)),
    ],
)
def test_a_repeated_warning_stands_once(written, seen):
    assert observe(stderr=written) == f"stderr:\n{seen}"


def test_repeated_prints_stay():
    assert observe(stdout="0\n" * 4) == "0\n0\n0\n0"


def test_a_flood_of_prints_leaves_room_for_the_rest():
    lines = "".join(f"line {number}\n" for number in range(10_000))
    text = observe(2000, stdout=lines, error=StepError("KeyError", "x"), notes=("A note.",))
    assert text.startswith("line 0\n") and text.endswith("line 9999\nKeyError: x\nA note.")
    (left_out,) = re.findall(r"\d\n\[\.\.\. (\d+) characters left out.*\nline", text)
    assert 1800 < len(text) <= 2000 and int(left_out) > len(lines) - 2000


@given(st.lists(st.integers(0, 5000), min_size=5, max_size=5), st.integers(1000, 9000))
def test_an_observation_is_bounded(sizes, limit):
    out, err, value, message, note = ("x" * size for size in sizes)
    fields = {"text": value, "error": StepError("E", message), "notes": (note,)}
    assert len(observe(limit, stdout=out, stderr=err, **fields)) <= limit


@pytest.mark.parametrize("limit", [0, 999, "20k", None])
def test_a_wrong_limit(limit):
    with pytest.raises(ConfigError, match="max_observation"):
        Observer(limit)


def test_positions_in_a_stream_that_was_cut():
    (stream := Stream(10)).add(b"0123456789a", 0)
    stream.add(b"vwxyz", 10)
    pieces = stream.split([0, 2, 15, 23, 99])
    assert pieces == ["01", "234\n[... 16 bytes dropped ...]\n", "vw", "xyz", ""]


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("x = (1\n% 2)\n!ls", [3]),
        ("x = 1 \\\n% 2\n%pwd", [3]),
        ("s = '''\n!ls\n%%time\n'''\n!echo it's (\n%pwd", [5, 6]),
        ("# it's (\nif x:\n    a, b = !ls \\\n      -l\n    d['k'] = %pwd", [3, 5]),
        ("x != y\nx %= y\nx = y %z\nx == !y", []),
        ("# first\n\n%%bash\n!x\n%y", [3]),
        ("pip install x", [1]),
        ("len?\n??a.b\nwhat is this?", [1, 2]),
    ],
)
def test_where_a_magic_can_stand(source, lines):
    assert translate(source)[1] == lines


@given(st.lists(st.sampled_from([*"\n\n!%x=#'\"()\\? ", "'''"])).map("".join))
def test_lines_keep_their_numbers(source):
    python, replaced = translate(f"0\n{source}")
    before, after = f"0\n{source}".split("\n"), python.split("\n")
    assert all("__notebook__" in after[number - 1] for number in replaced)
    assert all(
        new in (old, "") or "__notebook__" in new for old, new in zip(before, after, strict=False)
    )


def test_text_is_whole_up_to_the_limit():
    question = "Some context. " * 300 + "Now say yes."
    assert previews.variables({"q": question}, 20_000) == f"q = {question!r}"
    short = previews.variables({"q": question}, 400)
    assert len(short) < 500 and "say yes.' [str of length 4212, cut short]" in short


def test_a_frame_has_its_shape_its_dtypes_and_every_column():
    frame = pd.DataFrame({f"column_{n}": ["word " * 20 + "end"] * 9 for n in range(12)}).assign(n=1)
    text = previews.variables({"df": frame}, 20_000)
    assert "shape (9, 13)" in text and "'n': int64" in text and "..." not in text
    assert text.count("column_7") == 2 and text.count("end") == 5 * 12
    nested = previews.variables({"all": {"a": frame, "b": np.zeros((2, 3)), "c": frame.n}}, 20_000)
    assert all(part in nested for part in ("column_7", "(2, 3), dtype float64", "<Series 'n'"))
    assert pd.get_option("display.max_colwidth") == 50


def test_a_file_in_a_dataclass_is_shown_as_its_path():
    job = dataclasses.make_dataclass("Job", ["doc"])(File(name="a.xlsx", data=b"123"))
    text = previews.variables({"job": job}, 20_000)
    assert re.match(r"job = Job\(doc='/tmp/\S+/a.xlsx'\)", text)
    assert "a.xlsx: 3 bytes, application/vnd.openxml" in text


def test_a_missing_time_is_null_in_any_container():
    times = pd.to_datetime(["2020-03-28", None])
    for value in (times, deque(times)):
        assert prompts.as_text(value) == '["2020-03-28T00:00:00",null]'


@pytest.mark.parametrize("key", [frozenset({"tea"}), (1, frozenset({"tea"})), pd.NaT], ids=repr)
def test_a_dict_whose_keys_json_cannot_hold_is_shown_as_python(key):
    assert prompts.as_text({key: 2}) == repr({key: 2})


def test_a_value_that_its_library_cannot_write_out_is_still_described():
    class Table:
        def to_csv(self):
            raise NotImplementedError  # as pandas does for a zoned time after the year 9999

        def __repr__(self):
            return "a table"

    assert prompts.as_text([Table(), 2]) == "[a table, 2]"
