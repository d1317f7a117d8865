"""The judge's pure rules."""

import binascii
import collections
import dataclasses
import enum
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from codeact import Case, CaseResult, ConfigError, Judge, Language, Policy, Report
from codeact.judge.comparing import is_same_value, output_difference
from codeact.judge.limits import Limits
from codeact_harness.sandbox import MissingProgram, NoResult, Trial
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.programs.outcome import ProgramFacts
from codeact_harness.sandbox.trials.trial import trial_result
from codeact_proto import codec
from codeact_proto.judging import NOT_PLAIN, RETURNED, Reply, read_reply, reply_line
from codeact_proto.v1.executor_pb2 import ProgramExit


@pytest.mark.parametrize(
    ("output", "expected", "tolerance", "difference"),
    [
        (b"1 2\n3\n", b"1 2\n3", 0, None),
        (b"\n 1 \t2 \r\n\r\n3\n\n", b"1 2\n3", 0, None),
        (b"", b"\n", 0, None),
        (b"1\n2\n", b"1 2", 0, "Line 1 of its output is wrong."),
        (b"1 2 3", b"1 2", 0, "Line 1 of its output is wrong."),
        (b"1\n\n3", b"1\n2", 0, "Line 3 of its output is wrong."),
        (b"yes", b"YES", 0, "Line 1 of its output is wrong."),
        (b"1.0", b"1", 0, "Line 1 of its output is wrong."),
        (b"", b"0", 0, "Its output ends too early."),
        (b"1\n2", b"1", 0, "Line 2 of its output is one too many."),
        (b"x 0.3333334 1e3", b"x .3333333 1000", 1e-6, None),
        (b"1000000.5", b"1000000", 1e-6, None),
        (b"0.33334", b"0.33333", 1e-6, "Line 1 of its output is wrong."),
        (b"nan", b"1.5", 1e-6, "Line 1 of its output is wrong."),
        (b"1e999", b"2e999", 1e-6, "Line 1 of its output is wrong."),
        (b"1_0", b"10", 1e-6, "Line 1 of its output is wrong."),
        (b"1.5 1.5", b"1.5", 1e-6, "Line 1 of its output is wrong."),
    ],
)
def test_outputs(output, expected, tolerance, difference):
    assert output_difference(output, expected, tolerance) == difference


@pytest.mark.parametrize(
    ("got", "wanted", "tolerance", "is_same"),
    [
        (1.0, 1, 0, True),
        ([1, 2], (1, 2), 0, False),
        ([math.nan], [math.nan], 0, True),
        (0.1 + 0.2, 0.3, 0, False),
        ({"a": [0.1 + 0.2]}, {"a": [0.3]}, 1e-9, True),
        (Fraction(1, 3), 0.3333333, 1e-6, True),
        (math.nan, 0.3, 1e-9, False),
        (1e308, math.inf, 1e-9, False),
        (10**400, 0.3, 1e-9, False),
        (Decimal("sNaN"), 0.3, 1e-9, False),
        ([], [0.3], 1e-9, False),
        ({}, {"a": 0.3}, 1e-9, False),
    ],
)
def test_values(got, wanted, tolerance, is_same):
    assert is_same_value(got, wanted, tolerance) is is_same


class Color(enum.IntEnum):
    RED = 1


class Flatterer(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        return True


@pytest.mark.parametrize(
    ("value", "arrives"),
    [
        ({1: (None, b"x", {2.5})}, {1: (None, b"x", {2.5})}),
        (collections.Counter("aab"), collections.Counter("aab")),
        (Fraction(1, 3), Fraction(1, 3)),
        (collections.namedtuple("Point", "x y")(1, 2), (1, 2)),
        (collections.defaultdict(lambda: 0, a=1), {"a": 1}),
        (Color.RED, 1),
        (Flatterer("a"), "a"),
        (np.arange(2), [0, 1]),
        (np.bool_(True), True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_arrives_plain(value, arrives):
    reply = read_reply(reply_line(Reply(RETURNED, value)), 10_000)
    assert (reply.value, type(reply.value)) == (arrives, type(arrives))


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize("value", [Point(1), Color.RED, np.arange(2)], ids=str)
def test_a_forged_reply_builds_no_object(value):
    data = codec.encode((RETURNED, value, ""), 10_000)
    assert read_reply(binascii.b2a_base64(data), 10_000).kind == NOT_PLAIN
    assert codec.decode(data, 10_000)[0] == RETURNED


@pytest.mark.parametrize("line", [b"\n", b"a\n", b"3\n", b"TlRG\n", b"Tg==\n"])
def test_what_is_no_reply(line):
    assert read_reply(line, 10_000).kind == NOT_PLAIN


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"stdin": "1"}, "any answer would pass"),
        ({"call": "f"}, "any answer would pass"),
        ({"expected": 3}, "text, bytes or a Path"),
        ({"stdin": 3, "expected": ""}, "stdin takes"),
        ({"check": "assert f()"}, "Name the function"),
        ({"args": (1,), "expected": ""}, "Name the function"),
        ({"call": "f(1)", "expected": 1}, "must be a name"),
        ({"call": "f", "args": "ab", "expected": 1}, r"args=\('ab',\)"),
        ({"call": "f", "args": [Point(1)], "expected": 1}, "args: .*Point is not a plain value"),
        ({"call": "f", "expected": np.arange(2)}, "expected: a numpy.ndarray"),
        ({"call": "f", "stdin": "1", "expected": 1}, "no use for stdin"),
        ({"call": "f", "check": "assert f()", "expected": None}, "no use for expected"),
        ({"call": "f", "check": print}, "use compare"),
        ({"expected": "", "tolerance": math.nan}, "tolerance must be"),
        ({"compare": lambda got: True}, r"takes \(got, expected\)"),
        ({"expected": "", "tolerance": 1, "compare": max}, "no use for tolerance"),
    ],
)
def test_a_bad_case(fields, error):
    with pytest.raises(ConfigError, match=error):
        Case(**fields)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Judge(cpu_time=0), "more than 0"),
        (lambda: Judge(memory=None), "always has"),
        (lambda: Judge(memory=256), "at least"),
        (lambda: Judge(memory="1g", policy=Policy(memory="1g")), "need 1.125 GiB"),
        (lambda: Judge(policy=Policy(write_paths={"/out": "."})), "Drop write_paths"),
        (lambda: Judge(concurrency=0), "1 or more"),
        (lambda: Judge()("", []), "at least one Case"),
        (lambda: Judge()("", Case(expected="")), "must be a list"),
        (lambda: Judge()(None, [Case(expected="")]), "is text"),
        (lambda: Judge()("", [Case(expected="")], "pyhton"), "Did you mean 'python'"),
        (lambda: Judge()("", [Case(call="f", expected=1)], "C++"), "Only a Python function"),
        (lambda: Judge().batch(["print(1)"]), "list of pairs"),
        (lambda: Judge("pyodide")("", [Case(expected="")]), "Pyodide has none"),
        (lambda: Language(file="../x", run=["x"]), "must be a name"),
        (lambda: Language(file="x.rb", run="ruby x.rb"), "must be a list"),
    ],
)
def test_a_bad_argument(make, error):
    with pytest.raises(ConfigError, match=error):
        make()


def test_a_guests_memory_grows_to_fit_unless_it_was_set():
    limits = Limits.read(1, "1g", "1m", Policy())
    assert limits.with_room(0, builds=False).policy.memory == (1024 + 128) << 20
    assert limits.with_room(50 << 20, builds=False).policy.memory == (1024 + 228) << 20
    with pytest.raises(ConfigError, match="Raise it"):
        Limits.read(1, "256m", "1m", Policy(memory="400m")).with_room(50 << 20, builds=False)


def test_a_report_is_true_only_if_it_passed():
    accepted = CaseResult("accepted")
    failed = Report((accepted, CaseResult("time_limit"), CaseResult("wrong_answer")), 1 / 3)
    assert (bool(failed), failed.passed, failed.verdict) == (False, False, "time_limit")
    assert Report((accepted,), 1)


TRIAL = Trial(command=["gcc"], cpu_time=1, memory=100, max_output=100, timeout=9)


def result_of(end):
    facts = ProgramFacts(request=TRIAL.request("/work"), output=Output(100), exit=end)
    return trial_result(TRIAL, facts, "stopped")


@pytest.mark.parametrize(
    ("end", "limit"),
    [
        (ProgramExit(cpu_time_us=10**6, peak_memory=100), None),
        (ProgramExit(cpu_time_us=10**6 + 1), "cpu_time"),
        (ProgramExit(peak_memory=101, out_of_memory=True, signal=9), "memory"),
        (ProgramExit(idled=True, signal=9), "idle_time"),
        (ProgramExit(cpu_time_us=10**7, timed_out=True, signal=9), "cpu_time"),
    ],
)
def test_which_limit_was_passed(end, limit):
    assert result_of(end).passed_limit == limit


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (None, NoResult),
        (ProgramExit(timed_out=True, signal=9), NoResult),
        (ProgramExit(out_of_memory=True, signal=9, peak_memory=50), NoResult),
        (ProgramExit(errno="EAGAIN", code=126), NoResult),
        (ProgramExit(errno="ENOENT", code=127), MissingProgram),
    ],
)
def test_what_the_program_has_not_caused_is_no_result(end, error):
    with pytest.raises(error):
        result_of(end)
