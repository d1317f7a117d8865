"""The judge, as an honest user meets it. Cheats are in tests/security/test_judge.py."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import (
    Bubblewrap,
    Case,
    ConfigError,
    Container,
    ExecutorError,
    Judge,
    Language,
    Policy,
    Pool,
    SandboxClosedError,
)
from codeact_harness.sandbox.programs.program import Program
from tests.support.executors import ON_CLUSTER, ON_GVISOR, ON_SERVER, exists, kill
from tests.support.judging import ADD, BURN, CALL, CHECK, HONEST, SUM, verdicts
from tests.support.waiting import eventually

pytestmark = pytest.mark.container
any_linux = pytest.mark.any_linux


@pytest.fixture
def judge(executor):
    with Judge(executor, cpu_time=0.5, memory="64m", max_output="4m") as judge:
        yield judge


@pytest.fixture
def guests(monkeypatch):
    """The name of the guest of each trial that begins."""
    names = []
    run = Program.run

    def noting(self, session):
        names.append(session.guest.name)
        return run(self, session)

    monkeypatch.setattr(Program, "run", noting)
    return names


def test_each_verdict(judge):
    source = """
import os, time
what = input()
if what == "loop":
    sum(range(10**12))
if what == "sleep":
    time.sleep(60)
if what == "memory":
    data = b"x" * (100 << 20)
while what == "flood":
    print("x" * 10**5)
if what == "signal":
    os.abort()
print(what, flush=True)
assert what != "raise"
"""
    expected = {
        "right": ("accepted", ""),
        "wrong": ("wrong_answer", "Line 1"),
        "loop": ("time_limit", "0.5 s of processor time"),
        "sleep": ("time_limit", "waited for over 1.5 s"),
        "memory": ("memory_limit", "64 MiB"),
        "flood": ("output_limit", "4 MiB"),
        "signal": ("runtime_error", "SIGABRT"),
        "raise": ("runtime_error", "code 1"),
    }
    cases = [Case(stdin=name, expected=name.replace("wrong", "secret")) for name in expected]
    report = judge(source, cases)
    assert (report.passed, report.score, report.verdict) == (False, 1 / 8, "wrong_answer")
    for result, (verdict, said) in zip(report.results, expected.values(), strict=True):
        assert result.verdict == verdict and said in result.message, result
        assert "secret" not in result.message and len(result.stdout) <= 64 << 10
    right, _, loop, _, memory, *_, raised = report.results
    assert (right.stdout, right.exit_code) == ("right\n", 0) and right.peak_memory < 32 << 20
    assert loop.cpu_time > 0.5 and memory.peak_memory > 64 << 20
    assert 'File "/tmp/solution.py", line 15' in raised.stderr and "codeact" not in raised.stderr


def test_the_three_kinds_of_case_in_one_submission(judge, guests):
    source = f"{ADD}if __name__ == '__main__':\n    {HONEST}"
    report = judge(source, [*SUM, *CALL, *CHECK, *CHECK])
    assert report.passed and report.score == 1 and report.results[2].value == 3
    assert len(set(guests)) == 2 and not any(map(exists, set(guests)))


@any_linux
def test_it_can_stop_at_the_first_failure(judge):
    report = judge("print(3)", [*SUM, *SUM], stop_at_failure=True)
    assert (verdicts(report), report.score) == (["accepted", "wrong_answer"], 0.25)


@any_linux
def test_files_and_large_inputs(judge, tmp_path):
    (tmp_path / "in").write_bytes(b"1\n" * 1_500_000)
    (tmp_path / "out").write_bytes(b"\xef\xbb\xbf1500000\r\n")
    source = "import os; print(os.read(0, os.fstat(0).st_size).count(b'1'))"
    cases = [Case(stdin=tmp_path / "in", expected=tmp_path / "out")]
    cases += [Case(stdin=b"1" * (30 << 20), expected=str(30 << 20)), Case(expected="0")]
    assert judge(source, cases)
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbfab\r\n")
    assert judge("print(len(input()))", [Case(stdin=tmp_path / "in", expected="2")])
    assert judge("import os; print(os.path.isfile('/dev/stdin'))", [Case(expected="True")])
    for case in Case(expected=tmp_path / "missing"), Case(stdin=tmp_path, expected=""):
        with pytest.raises(ConfigError, match="Cannot read a case's file"):
            judge(source, [case])
    with pytest.raises(ConfigError, match="larger than max_output"):
        judge(source, [Case(expected="x" * (5 << 20))])


@any_linux
def test_a_tolerance_and_a_comparison_of_ones_own(judge):
    async def never(got, expected):
        return False

    cases = [
        Case(expected="0.333333", tolerance=1e-5),
        Case(expected="0.333333"),
        Case(expected=3, compare=lambda got, expected: float(got) * expected == 1),
        Case(compare=lambda got, expected: int(got)),
        Case(compare=never),
    ]
    report = judge("print(1 / 3)", cases)
    assert [one == "accepted" for one in verdicts(report)] == [True, False, True, False, False]
    assert "compare raised ValueError" in report.results[3].message
    with pytest.raises(ConfigError, match="must return True or False"):
        judge("", [Case(compare=lambda got, expected: (False, "why"))])


@any_linux
def test_calls(judge):
    source = """
from dataclasses import dataclass
@dataclass
class Solution:
    def twice(self, x): return 2 * x
def same(x=None): print("noise"); return x
def fail(): raise KeyError("k")
def lazy(): yield 1
"""
    cases = [
        Case(call="same", args=[{1: (2.5, b"x", {3})}], expected={1: (2.5, b"x", {3})}),
        Case(call="same", expected=None),
        Case(call="same", kwargs={"x": [0.1 + 0.2]}, expected=[0.3], tolerance=1e-9),
        Case(call="Solution.twice", args=[4], expected=8),
        Case(call="same", args=[1], expected=2),
        Case(call="lazy", expected=[1]),
        Case(call="fail", expected=None),
        Case(call="missing", expected=None),
    ]
    report = judge(source, cases)
    assert verdicts(report) == [*["accepted"] * 4, *["wrong_answer"] * 2, *["runtime_error"] * 2]
    same, *_, lazy, failed, missing = report.results
    assert same.stderr == "noise\n" and "a generator is not a plain value" in lazy.message
    assert failed.message == "It raised KeyError: 'k'" and "line 7, in fail" in failed.stderr
    assert "defines no function missing" in missing.stderr


UNITTEST = """
import unittest
class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(add(1, 2), {})
unittest.main()
"""
CHECKS = {
    "by its name": ("assert add(1, 2) == 3", "accepted"),
    "a stub": (
        "def add(a, b):\n    'Add.'\ndef check(f): assert f(1, 1) == add(1, b=1)",
        "accepted",
    ),
    "a reference": (
        "def add(a, b): return 0\ndef check(f): assert f(1, 1) == add(1, 1)",
        "wrong_answer",
    ),
    "an error that it expects": ("try: add(1, '')\nexcept TypeError: pass", "accepted"),
    "an error that it does not": ("add(1, '')", "runtime_error"),
    "many calls": ("for n in range(300): assert add(n, 1) == n + 1", "accepted"),
    "a large value": ("assert len(add('x' * 10**6, 'y' * 10**6)) == 2 * 10**6", "accepted"),
    "its own pauses": ("import time; add(1, 2); time.sleep(1.8); add(1, 2)", "accepted"),
    "unittest": (UNITTEST.format(3), "accepted"),
    "unittest that fails": (UNITTEST.format(4), "wrong_answer"),
    "unittest that goes on": (UNITTEST.format(4).replace("n()", "n(exit=False)"), "wrong_answer"),
    "unittest that is not run": (UNITTEST.format(4).replace("unittest.main()", ""), "wrong_answer"),
    "it returns False": ("def check(f): return f(1, 2) == 4", "wrong_answer"),
    "it returns True": ("def check(f): return f(1, 2) == 3", "accepted"),
    "as for pytest": ("add(1, 2)\ndef test_a(): assert add(1, 2) == 4", "wrong_answer"),
    "async": ("add(1, 2)\nasync def check(f): assert f(1, 2) == 4", "wrong_answer"),
    "a helper named check": ("def check(a, b): assert a == b\ncheck(add(1, 2), 3)", "accepted"),
    "it calls its check": ("xs = [1]\ndef check(f): f(xs.pop(), 2)\ncheck(add)", "accepted"),
    "a stub that raises": ("def add(): raise NotImplementedError\nadd(1, 2)", "accepted"),
    "a deep result": ("x = []\nfor _ in range(97): x = [x]\nadd(add(x, []), [])", "accepted"),
    "as saved on Windows": ("\ufeffx = 1\r\nassert add(x, 2) == 3\r\n", "accepted"),
}


@any_linux
def test_checks(judge):
    report = judge(ADD, [Case(call="add", check=check) for check, _ in CHECKS.values()])
    expected = {name: verdict for name, (_, verdict) in CHECKS.items()}
    assert dict(zip(CHECKS, verdicts(report), strict=True)) == expected
    assert report.results[2].message == "The check failed at its line 2, with AssertionError."


@any_linux
def test_a_check_of_a_method(judge):
    case = Case(call="Solution.add", check="assert Solution().add(1, 2) == candidate(2, 1) == 3")
    assert judge("class Solution:\n    def add(self, a, b): return a + b", [case])


@any_linux
@pytest.mark.long
def test_the_time_between_calls_is_not_the_submissions(executor):
    calls = 2000 if ON_GVISOR or ON_CLUSTER else 20_000  # A call takes far longer there.
    case = Case(call="add", check=f"for n in range({calls}): assert add(n, 1) == n + 1")
    assert Judge(executor, cpu_time=4)(ADD, [case]).results[0].message == ""


@any_linux
@pytest.mark.parametrize(
    ("check", "error"),
    [
        ("def main(): assert add(1, 2) == 3", "never called the submission"),
        ("assert add(1, 2) == math.floor(3)", "at its line 1, with NameError"),
        ("add(1, 2)\ndef test_a(x, y): pass", "takes other arguments"),
        ("assert add(1, 2) ==", "SyntaxError"),
        ("import no_such_module", "no_such_module"),
        ("add(1, 2); add(print, 2)", "cannot pass its arguments"),
    ],
)
def test_a_broken_check_is_no_verdict(judge, check, error):
    with pytest.raises(ConfigError, match=error):
        judge(ADD, [Case(call="add", check=check)])


@any_linux
@pytest.mark.parametrize(
    ("language", "source", "said"),
    [
        ("python", "print(", "never closed"),
        ("python", "'\ud800'", "SyntaxError"),
        ("bash", "if true", "syntax error"),
        ("python", "#" * (2**20 + 1), ""),
    ],
    ids=["python", "half a character", "bash", "too large"],
)
def test_a_source_that_is_not_valid(judge, language, source, said):
    report = judge(source, SUM, language)
    assert verdicts(report) == ["compile_error"] * 2 and said in report.results[1].stderr


@any_linux
def test_a_syntax_error_that_a_program_raises_is_its_own(judge):
    assert verdicts(judge("eval('(')", SUM)) == ["runtime_error"] * 2


@any_linux
def test_bash_and_a_language_of_ones_own(judge):
    assert judge("read a b; echo $((a + b))", SUM, "Bash")
    build = "echo >> count; tr a-z A-Z < main.txt > built"
    shout = Language(
        file="main.txt", compile=["sh", "-c", build], run=["wc", "-c", "built", "count"]
    )
    assert judge("hi", [Case(expected="2 built\n1 count\n3 total")] * 2, shout)
    with pytest.raises(ExecutorError, match=r"no program cobc\. Use Container\(system_packages="):
        judge("", SUM, Language(file="main.cob", compile=["cobc"], run=["./main"]))


@pytest.mark.docker
def test_a_missing_compiler_is_named_with_its_package(judge):
    with pytest.raises(ExecutorError, match=r'system_packages=\["g\+\+"\]'):
        judge("int main() {}", SUM, "cpp")


@pytest.fixture
def with_compilers(executor):
    if ON_CLUSTER or ON_SERVER or isinstance(executor, Bubblewrap):
        return executor
    packages = ["g++", "nodejs"]
    return Container(host=executor.host, runtime=executor.runtime, system_packages=packages)


IN_C = """
#include <stdio.h>
int down(int n) { volatile char pad[200]; pad[0] = 1; return n ? down(n - 1) * pad[0] : 1; }
int main(void) { int a, b; scanf("%d %d", &a, &b); printf("%d\\n", (a + b) * down(200000)); }
"""
IN_CPP = "#include <iostream>\nint main() { int a, b; std::cin >> a >> b; std::cout << a + b; }"
IN_JS = """
const [a, b] = require("fs").readFileSync(0, "utf8").split(" ");
const down = (n) => (n ? down(n - 1) * 1 : 1);
if (require.main === module) console.log(" ".repeat(200000) + (+a + +b) * down(100000));
process.exit(0);
"""


@any_linux
@pytest.mark.skipif(ON_CLUSTER, reason="the cluster's image has no compilers")
@pytest.mark.parametrize(
    ("language", "source"),
    [("c", IN_C), ("cpp", IN_CPP), ("javascript", IN_JS)],
    ids=["c", "cpp", "js"],
)
def test_other_languages(with_compilers, language, source):
    judge = Judge(with_compilers)
    assert judge(source, SUM, language)
    (failed,) = judge("int main( {", SUM, language, stop_at_failure=True).results
    assert failed.verdict == "compile_error" and "solution." in failed.stderr


@any_linux
@pytest.mark.skipif(ON_CLUSTER, reason="the cluster's image has no compilers")
def test_a_broken_compiler_is_no_verdict(with_compilers):
    judge = Judge(with_compilers, policy=Policy(env={"GCC_EXEC_PREFIX": "/nowhere/"}))
    with pytest.raises(ExecutorError, match="cannot compile even a right program"):
        judge(IN_C, SUM, "c")


@any_linux
def test_a_policys_variables_and_files_reach_python(executor, tmp_path):
    (tmp_path / "helper.py").write_text("N = 7")
    policy = Policy(read_paths={"/tmp/lib": tmp_path}, env={"PYTHONPATH": "/tmp/lib"})
    judge = Judge(executor, policy=policy)
    source = "import helper; print(helper.N)\ndef add(a, b): return a + b"
    assert judge(source, [Case(expected="7"), Case(expected="7"), *CHECK])


def test_a_pools_guests_serve_too(executor):
    with Pool(executor, size=1) as pool:
        assert Judge(pool)(HONEST, SUM)


@pytest.mark.skipif(ON_CLUSTER, reason="it needs bubblewrap")
def test_what_is_preloaded_is_free_and_draws_its_own_numbers():
    judge = Judge(Bubblewrap(preload=["pandas"]), cpu_time=0.2, memory="32m")
    source = "import numpy, pandas, random; print(numpy.random.random(), random.random())"
    report = judge(source, [Case(compare=lambda got, _: True)] * 2)
    assert report and len({word for one in report.results for word in one.stdout.split()}) == 4


@any_linux
def test_verdicts_are_the_same_when_processor_time_is_scarce(executor):
    judge = Judge(executor, cpu_time=0.3, policy=Policy(cpus=0.1))
    in_a_thread = "import threading; threading.Thread(target=burn, args=[0.2]).start()"
    assert judge(BURN + in_a_thread, [Case(expected="")])


@any_linux
def test_a_lost_guest_is_replaced_and_then_raised(executor, guests):
    def kill_each(count):
        for number in range(count):
            assert eventually(lambda: len(guests) > number)  # noqa: B023
            kill(guests[number])

    judge = Judge(executor, cpu_time=10)
    slow = f"import time; time.sleep({8 if ON_CLUSTER else 3})\n{HONEST}"
    with ThreadPoolExecutor() as threads:
        threads.submit(kill_each, 1)
        assert judge(slow, SUM[:1]) and len(set(guests)) == 2
        guests.clear()
        threads.submit(kill_each, 3)
        with pytest.raises(ExecutorError, match="no verdict in 3 tries"):
            judge(slow, SUM[:1])


@any_linux
def test_batch_and_acall(executor, capsys):
    judge = Judge(executor, concurrency=2)
    right, wrong, bad = judge.batch([(HONEST, SUM), ("print(3)", SUM), (None, SUM)], progress=True)
    assert (right.score, wrong.score, type(bad)) == (1, 0.5, ConfigError)
    assert "3/3" in capsys.readouterr().err

    async def main():
        async with judge:
            return await asyncio.gather(*(judge.acall(ADD, cases) for cases in (CALL, CHECK, SUM)))

    assert [report.score for report in asyncio.run(main())] == [1, 1, 0]
    with pytest.raises(SandboxClosedError):
        judge(HONEST, SUM)


@any_linux
def test_no_way_to_stop_leaves_a_guest(executor, guests):
    judge = Judge(executor, cpu_time=60, concurrency=2)
    stuck = ("import time; time.sleep(60)", CHECK)

    def when_begun(count, act):
        guests.clear()
        threading.Thread(target=lambda: eventually(lambda: len(guests) == count) and act()).start()

    def press_ctrl_c():
        os.kill(os.getpid(), 2)

    async def cancel():
        task = asyncio.create_task(judge.acall(*stuck))
        loop = asyncio.get_running_loop()
        when_begun(2, lambda: loop.call_soon_threadsafe(task.cancel))
        await task

    when_begun(2, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        judge(*stuck)
    assert not any(map(exists, guests))

    when_begun(4, press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        judge.batch([stuck] * 9)
    assert len(guests) == 4 and not any(map(exists, guests))

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert not any(map(exists, guests))

    when_begun(2, judge.close)
    with pytest.raises(SandboxClosedError):
        judge(*stuck)
    assert not any(map(exists, guests))
