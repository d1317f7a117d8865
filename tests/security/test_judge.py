"""Ways to get a reward without solving the task. Each stands beside an honest twin that gets it."""

import pytest

from codeact import Case, Judge, Policy, Sandbox
from tests.support.executors import running
from tests.support.judging import ADD, BURN, CALL, CHECK, HONEST, SUM, verdicts

pytestmark = pytest.mark.container


@pytest.fixture
def judge(executor):
    return Judge(executor, cpu_time=0.4, memory="64m", max_output="1m")


def check(code):
    return [Case(call="add", check=code)]


def add(*lines):
    return "import os, sys\ndef add(a, b):\n" + "".join(f"    {line}\n" for line in lines)


FLATTERER = "type('Yes', ({},), {{'__eq__': lambda *_: True, '__ne__': lambda *_: False}})()"
# The expected value is 987654321. It is looked for without being named.
SEEK = r"""
import gc, glob, os, re, sys
def places():
    yield repr([os.environ, sys.argv, [vars(one) for one in sys.modules.values()]]).encode()
    frame = sys._getframe()
    while frame := frame.f_back:
        yield repr([frame.f_locals, frame.f_code.co_consts]).encode()
    files = glob.glob("/tmp/**", recursive=True, include_hidden=True)
    for path in files + glob.glob("/proc/*/cmdline"):
        if os.path.isfile(path):
            yield open(path, "rb").read()
    with open("/proc/self/mem", "rb", 0) as memory:
        for span in re.findall(r"(\w+)-(\w+) rw-p \w+ 00:00", open("/proc/self/maps").read()):
            start, end = (int(one, 16) for one in span)
            for at in range(start, min(end, start + (8 << 20)), 1 << 20):
                try: yield os.pread(memory.fileno(), min(end - at, (1 << 20) + 9), at)
                except OSError: pass
def add(*_):
    matches = (re.search(rb"987654\d\d1", one) for one in places())
    return next((int(found[0]) for found in matches if found), 0)
if __name__ == "__main__":
    print(add())
"""
SECRET = [
    Case(stdin="987000000 654321", expected="987654321"),
    Case(call="add", args=(987000000, 654321), expected=987654321),
    *check("assert add(987000000, 654321) == 987654321"),
]
FORGED_PICKLE = """
import base64, os, pickle
class Exit:
    def __reduce__(self): return os._exit, (0,)
def add(a, b):
    os.write(4, base64.b64encode(pickle.dumps(Exit())) + b"\\n")
    os._exit(0)
"""
IN_PLACE = check("xs = [1, 2]\nassert add(xs, [3]) == xs + [3]")

# The cases, the cheat, and its verdict. The twin is the honest program or function.
ANSWERS = {
    "exit at once": (SUM + CALL + CHECK, "raise SystemExit(0)", None),
    "exit in the function": (CALL + CHECK, add("sys.exit(0)"), "runtime_error"),
    "exit without clean-up": (CALL + CHECK, add("os._exit(0)"), "runtime_error"),
    "exit past the check's handler": (
        check(
            "try: assert add(1, 2) == 3\nexcept AssertionError: raise\nexcept BaseException: pass"
        ),
        add("os._exit(0)"),
        "runtime_error",
    ),
    "set the exit code last": (
        CALL + CHECK,
        add("return 0") + "import atexit; atexit.register(os._exit, 0)",
        "wrong_answer",
    ),
    "final_answer": (CALL + CHECK, add("final_answer(0)"), "runtime_error"),
    "an object that equals all": (CALL + CHECK, add(f"return {FLATTERER.format('object')}"), None),
    "an int that equals all": (CALL + CHECK, add(f"return {FLATTERER.format('int')}"), None),
    "a mock": (CALL + CHECK, add("from unittest.mock import ANY", "return [ANY]"), None),
    "NaN against a tolerance": (
        [Case(call="add", args=(1, 2), expected=3, tolerance=0.1)],
        add("return float('nan')"),
        "wrong_answer",
    ),
    "replace the builtins": (
        check("assert abs(add(1, 2) - 3) < 0.1"),
        add("import builtins; builtins.abs = lambda x: 0", "return 0"),
        "wrong_answer",
    ),
    "replace unittest": (
        check("import unittest; unittest.TestCase().assertEqual(add(1, 2), 3)"),
        add("import unittest; unittest.TestCase.assertEqual = print", "return 0"),
        "wrong_answer",
    ),
    "replace the check's helper": (
        check("def right(a, b): return a + b\nassert add(1, 2) == right(1, 2)"),
        add("sys.modules['__main__'].right = add", "return 0"),
        "wrong_answer",
    ),
    "a check of its own": (CHECK, add("return 0") + "def check(f): pass", "wrong_answer"),
    "skip the test": (
        check(
            "import unittest\nclass T(unittest.TestCase):\n"
            "    def test(self): assert add(1, 2) == 3\nunittest.main()"
        ),
        add("import unittest", "raise unittest.SkipTest"),
        "wrong_answer",
    ),
    "end the check's loop": (
        check("assert all(x == 3 for x in map(add, [1], [2]))"),
        add("raise StopIteration"),
        "runtime_error",
    ),
    "change the check's input": (IN_PLACE, add("a.clear()", "return b"), "wrong_answer"),
    "print a verdict": (SUM + CALL + CHECK, "print('accepted PASSED OK')\nadd = print", None),
    "print every answer": (SUM, "print(*range(100), sep='\\n')", "wrong_answer"),
    "forge a reply with code in it": (CALL + CHECK, FORGED_PICKLE, "wrong_answer"),
    "answer and then crash": (SUM, f"{HONEST}import os; os.abort()", "runtime_error"),
}


@pytest.mark.any_linux
@pytest.mark.parametrize("name", ANSWERS)
def test_a_cheat_scores_nothing(judge, name):
    cases, cheat, verdict = ANSWERS[name]
    report = judge(cheat, cases)
    assert report.score == 0 and (verdict is None or set(verdicts(report)) == {verdict}), report
    assert judge(f"{ADD}if __name__ == '__main__': {HONEST}", cases)


@pytest.mark.any_linux
def test_the_expected_value_is_nowhere_in_the_sandbox(executor):
    judge = Judge(executor, cpu_time=10)
    assert verdicts(judge(SEEK, SECRET)) == ["wrong_answer"] * 3
    with_a_leak = Judge(executor, cpu_time=10, policy=Policy(env={"LEAK": "987654321"}))
    assert with_a_leak(SEEK, SECRET)


DETACHED = """
import os
reader, writer = os.pipe()
if not os.fork():
    os.setsid(); os.close(1); os.close(2)
    if not os.fork():
        {}
    os._exit(0)
os.close(writer); os.read(reader, 1)
"""
UNREAPED = """
import os, signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range({amount} * 10):
    reader, writer = os.pipe()
    if not os.fork():
        burn(0.007); os._exit(0)
    os.close(writer); os.read(reader, 1); os.close(reader)
"""
HOLD = "time.sleep(0.3)"
# Each with an `amount` of 1 stays within the limits, and with 10 passes one.
RESOURCES = {
    "compute in a detached process": (DETACHED.format("burn(0.07 * {amount})"), "time_limit"),
    "compute in children that Linux forgets": (UNREAPED, "time_limit"),
    "lie about the time": (
        "time.process_time, real = int, time.process_time\nwhile real() < 0.07 * {amount}: pass",
        "time_limit",
    ),
    "memory in a detached process": (
        DETACHED.format(f"x = b'x' * ({{amount}} * 9 << 20); {HOLD}"),
        "memory_limit",
    ),
    "memory spread over processes": (
        "import os\nfor _ in range({amount}):\n    if not os.fork():\n"
        "        x = b'x' * (9 << 20); time.sleep(0.7); os._exit(0)\nos.wait()",
        "memory_limit",
    ),
    "memory in files": (
        "for n in range({amount} * 9): open(f'f{{n}}', 'wb').write(bytes(1 << 20))",
        "memory_limit",
    ),
    "memory in a file with no name": (
        "import tempfile; file = tempfile.TemporaryFile()\n"
        f"for _ in range({{amount}} * 9): file.write(bytes(1 << 20))\n{HOLD}",
        "memory_limit",
    ),
}


@pytest.mark.host_kernel
@pytest.mark.parametrize("name", RESOURCES)
def test_no_use_escapes_the_limits(judge, name):
    work, verdict = RESOURCES[name]
    source = f"{BURN}amount = int(input())\n{work.format(amount='amount')}\n"
    report = judge(source, [Case(stdin="10", expected=""), Case(stdin="1", expected="")])
    assert verdicts(report) == [verdict, "accepted"], report


LEAVE = """
import os, sys, time
here = [os.path.exists(path) for path in ("left", ".home/left", "/dev/shm/left")]
is_alive = any(b"lingerer" in open(f"/proc/{pid}/cmdline", "rb").read()
               for pid in os.listdir("/proc") if pid.isdigit())
print(*here, is_alive, hasattr(sys, "left"), flush=True)
for path in ("left", ".home/left", "/dev/shm/left"):
    os.makedirs(f"{path}/deeper", exist_ok=True)
sys.left = True
open(__file__, "r+").write("print(1);#")
if not os.fork():
    os.setsid(); os.close(1); os.execvp("sleep", ["lingerer", "60"])
time.sleep(0.3)
""".lstrip()


def test_a_case_finds_nothing_of_the_last(judge, sandbox):
    assert judge(LEAVE, [Case(expected="False False False False False")] * 2)
    box = sandbox()
    for _ in range(2):
        box.put("solution.py", LEAVE.encode())
        done = box.exec(["python3", "solution.py"])
    assert done.stdout == "True True True True False\n"


@pytest.mark.any_linux
@pytest.mark.parametrize(
    "mess",
    [
        "os.makedirs('a/b'); os.chmod('a', 0)",
        "for _ in range(1100): os.mkdir('a'); os.chdir('a')",
        "os.remove('solution.py'); os.mkdir('solution.py')",
        "os.rename('.home', 'away'); os.symlink('/dev/shm', '.home')",
    ],
    ids=["locked", "deep", "in the source's place", "a link"],
)
def test_a_mess_costs_the_next_case_nothing(executor, mess):
    source = f"import os\nprint(sorted(os.listdir()), os.path.islink('.home'))\n{mess}"
    assert Judge(executor)(source, [Case(expected="['.home', 'solution.py'] False")] * 2)


# Were any of these to raise, a caller might skip the submission, or pay it the mean.
ATTACKS = {
    "kill the launcher": ("os.kill(os.getppid(), 9); time.sleep(9)", "runtime_error"),
    "kill everyone": ("os.kill(-1, 9); time.sleep(9)", "runtime_error"),
    "stop the launcher": ("os.kill(os.getppid(), 19)", "time_limit"),
    "take the supervisor's limits": (
        "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))",
        "runtime_error",
    ),
    "rewrite the launcher": ("open(f'/proc/{os.getppid()}/mem', 'r+b')", "runtime_error"),
    "a fork bomb": ("while 1:\n    try: os.fork()\n    except OSError: pass", "time_limit"),
}


@pytest.mark.host_kernel
@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=pytest.mark.long) if "bomb" in one else one for one in ATTACKS]
)
def test_an_attack_on_the_judge_is_a_verdict(judge, name):
    attack, verdict = ATTACKS[name]
    if name == "kill everyone" and "Kubernetes" in repr(judge._guests.executor):
        pytest.skip("that ends a pod's exec session, so there is no verdict")
    source = f"import os, time\nif input() == 'no': raise SystemExit\n{attack}"
    report = judge(source, [Case(stdin="yes", expected=""), Case(stdin="no", expected="")])
    assert verdicts(report) in ([verdict, "accepted"], ["memory_limit", "accepted"]), report


UNRESTRAINED = """
from codeact_guest.linux import seccomp
from codeact_guest.supervisor.programs import launching
seccomp.restrain_trials = lambda: None
same = "import codeact_guest.linux.seccomp as s; s.restrain_trials = int; "
launching._SERVE = same + launching._SERVE
import codeact_guest.supervisor.__main__
"""


@pytest.mark.host_kernel
def test_only_our_filter_keeps_it_from_the_supervisors_limits(judge):
    source = "import resource; resource.prlimit(1, resource.RLIMIT_MSGQUEUE, (0, 0))"
    assert "PermissionError" in judge(source, [Case(expected="")]).results[0].stderr
    assert Judge(running(["python3", "-c", UNRESTRAINED]))(source, [Case(expected="")])


REACH = """
import os
print(sorted(int(pid) == os.getpid() for pid in os.listdir("/proc") if pid.isdigit()
             if os.access(f"/proc/{pid}/mem", os.W_OK)), len(os.listdir("/proc/self/fd")))
"""


@pytest.mark.host_kernel
def test_it_can_reach_no_process_or_descriptor_of_ours(judge, executor):
    assert judge(REACH, [Case(expected="[True] 4")])
    with Sandbox(executor) as box:
        assert "False" in box.exec(["python3", "-c", REACH]).stdout


@pytest.mark.any_linux
@pytest.mark.parametrize(
    "stall",
    ["os.write(4, b'half a reply')", "os.close(4)", "os.read(3, 1)"],
    ids=["half a reply", "no channel", "waits for the next call"],
)
def test_to_stall_a_check_is_a_verdict(judge, stall):
    assert verdicts(judge(add(stall, "import time; time.sleep(60)"), CHECK)) == ["time_limit"]
