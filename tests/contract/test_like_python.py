"""A judge's warm interpreter gives each program of scripts.txt what `python solution.py` gives."""

import re
from pathlib import Path

import pytest

from codeact import Bubblewrap, Case, Judge, Sandbox
from tests.support.executors import ON_CLUSTER

_, *PARTS = re.split(r"(?m)^#### (.*)\n", Path(__file__).with_name("scripts.txt").read_text())
SCRIPTS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
STDIN = "3\r\n1 2 3\né\n".encode() + b"\xff\n"
ANY_OUTPUT = Case(stdin=STDIN, compare=lambda got, expected: True)
# One submission runs them all, since a container takes long to start.
RUN_FROM_STDIN = """\
import os as _os
_size = int(_os.read(0, 8))
_code = compile(_os.read(0, _size), __file__, "exec")
del _os, _size
exec(globals().pop("_code"))
"""


def last_line(text):
    return text.rstrip().rpartition("\n")[2]


def under_python(box, source, stdin):
    box.put("solution.py", source.encode())
    done = box.exec(["python3", "solution.py"], stdin=stdin, memory="256m")
    box.exec("rm -rf /tmp/*")
    return done.stdout, done.exit_code, last_line(done.stderr)


def as_judged(result):
    return result.stdout, result.exit_code, last_line(result.stderr)


@pytest.mark.skipif(ON_CLUSTER, reason="bubblewrap cannot start in the test cluster's namespaces")
@pytest.mark.long
def test_as_a_file_on_bubblewrap():
    judge = Judge(Bubblewrap(), cpu_time=10)
    reports = judge.batch([(source, [ANY_OUTPUT]) for source in SCRIPTS.values()])
    judged = {name: as_judged(one.results[0]) for name, one in zip(SCRIPTS, reports, strict=True)}
    with Sandbox(Bubblewrap()) as box:
        plain = {name: under_python(box, source, STDIN) for name, source in SCRIPTS.items()}
    assert judged == plain


@pytest.mark.container
@pytest.mark.long
def test_with_each_executors_python(executor, box):
    inputs = {
        name: b"%8d%s%s" % (len(source.encode()), source.encode(), STDIN)
        for name, source in SCRIPTS.items()
    }
    cases = [Case(stdin=stdin, compare=ANY_OUTPUT.compare) for stdin in inputs.values()]
    results = Judge(executor, cpu_time=10)(RUN_FROM_STDIN, cases).results
    judged = dict(zip(SCRIPTS, map(as_judged, results), strict=True))
    assert judged == {name: under_python(box, RUN_FROM_STDIN, one) for name, one in inputs.items()}
