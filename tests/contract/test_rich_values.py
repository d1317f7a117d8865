"""Arrays, frames and classes, in both directions."""

import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from codeact import TransferError
from tests.support.frames import DAYS, FRAME
from tests.support.values import Book, Colour, Crate, array_values, fingerprint

shared_box = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)
INDEXES = [
    pd.RangeIndex(10, 4, -2, name="r"),
    DAYS,
    pd.Index(["b", "a", "b"]),
    pd.Index([1, "a", (2,)], dtype=object),
    pd.MultiIndex.from_arrays([["x", "x", None], DAYS], names=["k", 1]),
    pd.CategoricalIndex(["a", "b", "a"]),
]


def test_a_model_and_a_dataclass_go_in_and_come_back_as_themselves(sandbox):
    def shelve(book: Book, crate: Crate, colour: Colour):
        return type(book) is Book and type(crate) is Crate and colour is Colour.BLUE

    box = sandbox(tools=[shelve])
    variables = {"book": Book(title="Emma"), "crate": Crate(1), "colour": Colour.RED}
    code = "import dataclasses as d; book.title, book.model_dump(), d.asdict(crate), colour.name"
    expected = "Emma", {"title": "Emma", "extra": None}, {"content": 1}, "RED"
    assert box.run(code, variables).value == expected
    assert box.run("shelve(book, crate, type(colour).BLUE)").value is True
    assert "title" in box.run("book.title = 5; shelve(book, crate, colour)").error.message


def test_the_guests_own_classes_make_the_round_trip_and_fit_a_tools_hints(sandbox):
    def title(book: Book):
        return book.title

    box = sandbox(tools={"echo": lambda value: value, "title": title})
    code = """
import dataclasses, enum
@dataclasses.dataclass
class Novel: title: str
Mood = enum.Enum("Mood", "GLAD")
echo(Novel("Emma")) == Novel("Emma"), echo(Mood.GLAD) is Mood.GLAD, title(Novel("Emma")), Novel("X")
"""
    *checks, novel = box.run(code).value
    assert (checks, repr(novel)) == ([True, True, "Emma"], "Novel(title='X')")


@pytest.mark.long
@pytest.mark.container
@shared_box
@given(value=array_values)
def test_any_nesting_of_arrays(box, value):
    assert fingerprint(box.run("v", {"v": value}).value) == fingerprint(value)


@pytest.mark.long
@pytest.mark.container
@shared_box
@given(
    columns=st.lists(st.sampled_from(list(FRAME))),
    index=st.sampled_from(INDEXES),
    rows=st.slices(3),
)
def test_any_frame(box, columns, index, rows):
    frame = FRAME[columns].set_axis(index).iloc[rows]
    result = box.run("{'in': [frame, [column for _, column in frame.items()]]}", {"frame": frame})
    back, series = result.value["in"]
    pd.testing.assert_frame_equal(back, frame, check_index_type=True, check_column_type=True)
    for ours, (_, original) in zip(series, frame.items(), strict=True):
        pd.testing.assert_series_equal(ours, original)
    assert result.stderr == ""


@pytest.mark.container
def test_a_frame_made_inside_and_pandas_scalars(box):
    source = 'pd.DataFrame({"d": [date(2020, 2, 29)], "v": [float("nan")]})'
    result = box.run(f"import pandas as pd; from datetime import date\n{source}")
    pd.testing.assert_frame_equal(result.value, eval(source, {"pd": pd, "date": date}))
    assert result.stderr == ""
    scalars = [DAYS[1], pd.Timedelta(1), pd.NaT, pd.NA, pd.Period("2020Q1"), np.float32(1)]
    assert fingerprint(box.run("v", {"v": scalars}).value) == fingerprint(scalars)


@pytest.mark.container
def test_a_frame_can_be_changed_on_arrival_and_a_slice_leaves_the_rest_behind(box):
    result = box.run("f.loc[0, 'float'] = 7; f.loc[0, 'masked'] = 7; f", {"f": FRAME})
    assert result.value.loc[0, "float"] == 7
    secret = pd.Series(["shown", "canary" * 50])
    code = "b'canary' in b''.join(bytes(b) for b in s.array._pa_array.chunk(0).buffers() if b)"
    assert box.run(code, {"s": secret[:1]}).value is False
    assert box.run(code, {"s": secret}).value is True


@pytest.mark.container
def test_a_host_without_numpy_or_pandas(executor):
    program = """
import sys
sys.modules.update(numpy=None, pandas=None, pyarrow=None)
from codeact import *
with Sandbox(eval(sys.argv[1])) as box:
    result = box.run("import pandas as pd; frame = pd.DataFrame({'a': [1, 2]}); frame")
    print(result.status, repr(box.run("frame.a.sum()").value))
    try: result.value
    except TransferError as error: print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program, repr(executor)], text=True)
    assert output.startswith("ok 3\n") and "needs pandas and pyarrow" in output


@pytest.mark.pyodide
def test_a_guest_without_numpy_says_so(box):
    assert "needs numpy" in box.run("v", {"v": np.eye(2)}).error.message


@pytest.mark.container
def test_a_column_that_cannot_travel_is_named(box):
    with pytest.raises(TransferError, match="Sparse"):
        box.run("v", {"v": pd.Series([1], dtype="Sparse[int]")})
