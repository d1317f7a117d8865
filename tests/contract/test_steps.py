"""A step behaves like a cell in real CPython."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import Sandbox, SandboxClosedError

pytestmark = pytest.mark.any_linux


@pytest.mark.parametrize(
    ("code", "stdout", "value"),
    [
        ('print("a"); print("b", end="")', "a\nb", None),
        ('print("seen"); 42', "seen\n", 42),
        ('s = "k=1 j=2\\nend"; print(len(s))', "11\n", None),
        ('if __name__ == "__main__": print("go")', "go\n", None),
        ('print("final_answer(0)")', "final_answer(0)\n", None),
        ("\ufeffs = '''a\r\nb'''\r\ns", "", "a\nb"),
        ("import os; os.write(1, b'raw \\xff')", "raw \ufffd", 5),
        ("print('é🙂')", "é🙂\n", None),
        ("class A: pass\nimport pickle\ntype(pickle.loads(pickle.dumps(A()))) is A", "", True),
        ("def f(): pass\nimport inspect\ninspect.getsource(f)", "", "def f(): pass\n"),
        ("import asyncio\nawait asyncio.sleep(0, 3)", "", 3),
        ("import asyncio\nasyncio.run(asyncio.sleep(0.01, 4))", "", 4),
        ("open('mine.py', 'w').write('x = 7')\nimport mine\nmine.x", "", 7),
        ("import sys; sys.exit(0)", "", None),
        ("# nothing", "", None),
        ("", "", None),
    ],
)
def test_output_and_value(box, code, stdout, value):
    result = box.run(code)
    assert (result.status, result.state, result.error, result.answer) == ("ok", "kept", None, None)
    assert (result.stdout, result.stderr, result.value) == (stdout, "", value)


def test_stderr_is_apart(box):
    result = box.run("import sys; print('e', file=sys.stderr); print('o')")
    assert (result.stdout, result.stderr) == ("o\n", "e\n")


def test_an_error_keeps_the_output_and_shows_the_line(box):
    result = box.run('print("before"); 1/0')
    assert (result.status, result.state, result.stdout) == ("error", "kept", "before\n")
    assert (result.error.type, result.error.message) == ("ZeroDivisionError", "division by zero")
    assert 'print("before"); 1/0' in result.error.traceback


def test_a_traceback_spans_steps_and_has_only_the_users_frames(box):
    first = box.run('def g(): return {}["id"]')
    second = box.run("import json\njson.loads('{}', object_hook=lambda _: g())")
    files = [line.split('"')[1] for line in second.error.traceback.split("\n") if "File " in line]
    assert files == [f"<step {step}>" for step in (second.step, second.step, first.step)]
    assert 'return {}["id"]' in second.error.traceback
    assert second.error.type == "KeyError"


def test_a_syntax_error_has_the_line_and_a_caret(box):
    error = box.run("x = (").error
    assert error.type == "SyntaxError"
    assert "    x = (\n        ^" in error.traceback


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ('input("city?")', "EOFError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("class E(Exception):\n    def __str__(self): 1/0\nraise E", "E"),
        ("raise ValueError('x' * 10**7)", "ValueError"),
        ("raise ValueError('\\ud800')", "ValueError"),
        ("'\ud800'", "UnicodeEncodeError"),
        ("\0", "SyntaxError"),
    ],
)
def test_awkward_failures_are_ordinary_errors(box, code, error):
    result = box.run(code)
    assert (result.status, result.state, result.error.type) == ("error", "kept", error)


def test_exit_ends_only_the_step(box):
    error = box.run("import sys; k = 5; sys.exit(2)").error
    assert (error.type, error.message) == ("SystemExit", "2")
    assert box.run("k").value == 5


@pytest.mark.parametrize(
    "damage", ["exit()", "sys.stdout.close()", "sys.stdout = io.StringIO()", "os.close(1)"]
)
def test_the_streams_are_whole_again_in_the_next_step(box, damage):
    box.run(f"import io, os, sys; {damage}")
    result = box.run("print('back'); input()")
    assert (result.stdout, result.error.type) == ("back\n", "EOFError")


def test_the_first_final_answer_wins_even_if_it_is_caught(box):
    result = box.run(
        "for n in (1, 2):\n  try: final_answer(n, unit='m')\n  except BaseException: pass\n1/0"
    )
    assert (result.answer.args, result.answer.kwargs) == ((1,), {"unit": "m"})


def test_final_answer_ends_the_step_and_survives_being_shadowed(box):
    box.run("final_answer = 3")
    result = box.run("try: final_answer(1)\nexcept Exception: pass\nprint('after')")
    assert (result.status, result.stdout, result.answer.args) == ("ok", "", (1,))


@pytest.mark.container
@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ('import subprocess; subprocess.run(["echo", "hi"])', "hi\n"),
        ("import ctypes; ctypes.CDLL(None).printf(b'from C')", "from C"),
        (
            "import multiprocessing\ndef f(n): return n * n\n"
            "with multiprocessing.Pool(2) as pool: print(pool.map(f, range(4)))",
            "[0, 1, 4, 9]\n",
        ),
        ("import os\nif pid := os.fork(): os.waitpid(pid, 0); print('parent')", "parent\n"),
        ("import socket; print(socket.gethostbyname('localhost'))", "127.0.0.1\n"),
    ],
)
def test_processes(sandbox, code, stdout):
    box = sandbox()  # under gVisor, what other tests have imported leaves no room for children
    result = box.run(code)
    assert (result.status, result.stdout) == ("ok", stdout)
    assert box.run("7").value == 7


def test_threads_may_share_a_sandbox(box):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: box.run("print(n); n", {"n": n}), range(40))
    assert [(r.stdout, r.value) for r in results] == [(f"{n}\n", n) for n in range(40)]


def test_async_use_and_use_after_closing(executor):
    async def main():
        async with Sandbox(executor) as box:
            assert (await box.arun("sum(xs)", {"xs": [1, 2]})).value == 3
        return box

    box = asyncio.run(main())
    box.close()
    with pytest.raises(SandboxClosedError, match="closed"):
        box.run("1")
