"""Tools run on the host, and bind as they would locally."""

import asyncio
import contextvars
import functools
import threading

import pydantic
import pytest

from codeact import Sandbox

pytestmark = pytest.mark.any_linux


class Order(pydantic.BaseModel):
    qty: int


class Client:
    def __init__(self, key):
        self.key = key

    def whoami(self):
        return len(self.key)


class OutOfStock(LookupError):
    pass


def area(w, h=2, *rest):
    """The area."""
    return w, h, rest


def ship(o: "Order", *more: int, note: str = None):  # noqa: RUF013
    return type(o).__name__, o.qty, more


async def ping():
    await asyncio.sleep(0)
    return 8


def fail(kind):
    raise {
        "key": KeyError("id"),
        "own": OutOfStock("no kettles"),
        "file": FileNotFoundError(2, "No such file", "a.txt"),
        "exit": SystemExit(1),
        "unicode": UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    }[kind]


def query(sql, tenant):
    return sql, tenant


TOOLS = {
    "area": area,
    "ship": ship,
    "ping": ping,
    "fail": fail,
    "stock": lambda: 12,
    "reset": lambda: None,
    "opaque": lambda: object(),
    "whoami": Client(key="dummy").whoami,
    "query": functools.partial(query, tenant="mine"),
    "biggest": max,
}


@pytest.fixture
def box(executor, shared_sandboxes):
    return shared_sandboxes.setdefault((executor, "tools"), Sandbox(executor, tools=TOOLS))


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("area(3)", (3, 2, ())),
        ("area(3, h=4)", (3, 4, ())),
        ("area(3, 4, 5)", (3, 4, (5,))),
        ("area.__doc__", "The area."),
        ("ping() + 1", 9),
        ("ship({'qty': 2}, '3', note=None)", ("Order", 2, (3,))),
        ("stock() + 1, reset() is None", (13, True)),
        ("whoami()", 5),
        ("query('x')", ("x", "mine")),
        ("biggest([1, 3])", 3),
    ],
)
def test_calls(box, code, value):
    assert box.run(code).value == value


@pytest.mark.parametrize(
    ("call", "caught_as", "name", "message"),
    [
        ("fail('key')", "KeyError", "KeyError", "'id'"),
        ("fail('own')", "LookupError", "OutOfStock", "no kettles"),
        ("fail('file')", "OSError", "FileNotFoundError", "No such file: 'a.txt'"),
        ("fail('exit')", "RuntimeError", "RuntimeError", "1"),
        ("fail('unicode')", "ValueError", "UnicodeDecodeError", "can't decode"),
        ("area()", "TypeError", "TypeError", "missing a required argument: 'w'"),
        (
            "ship({'qty': 'x'})",
            "ValueError",
            "ValueError",
            "o.qty: Input should be a valid integer",
        ),
        ("query('x', tenant='theirs')", "TypeError", "TypeError", "unexpected keyword"),
        ("opaque()", "TypeError", "TypeError", "type object"),
        ("area(print)", "TypeError", "TypeError", "type builtin_function"),
    ],
)
def test_failures_can_be_caught(box, call, caught_as, name, message):
    code = (
        f"seen = None\ntry: {call}\nexcept {caught_as} as e: seen = type(e).__name__, str(e)\nseen"
    )
    seen = box.run(code).value
    assert seen[0] == name and message in seen[1]


def test_a_failure_carries_no_host_traceback(box):
    assert box.run("fail('key')").error.traceback.count("File ") == 1


def test_an_error_after_a_call_leaves_the_wire_in_order(box):
    assert box.run("ping(); 1/0").error.type == "ZeroDivisionError"
    assert box.run("7").value == 7


def test_async_tools_work_inside_an_event_loop(sandbox):
    loops = []

    async def where():
        loops.append(asyncio.get_running_loop())

    box = sandbox(tools=[ping, where])

    async def main():
        assert box.run("ping() + 1").value == 9
        await box.arun("where()")
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_tools_see_the_callers_context(sandbox):
    user = contextvars.ContextVar("user")
    box = sandbox(tools={"user": lambda: user.get()})
    user.set("ada")
    assert box.run("user()").value == "ada"


def test_no_tool_runs_after_final_answer(sandbox):
    calls = []
    box = sandbox(tools={"note": calls.append})
    box.run("note(1)\ntry: final_answer(0)\nfinally: note(2)")
    assert calls == [1]


def test_max_tool_calls_is_per_step(sandbox):
    calls = []
    box = sandbox(tools={"note": calls.append}, max_tool_calls=3)
    assert "max_tool_calls" in box.run("for n in range(4): note(n)").error.message
    assert box.run("for n in range(3): note(n)").status == "ok"
    assert calls == [0, 1, 2, 0, 1, 2]


def test_a_stuck_tool_does_not_hold_the_deadline(sandbox):
    release = threading.Event()
    box = sandbox(
        tools={"stuck": lambda: release.wait(60) and "late", "quick": lambda: 1}, timeout=1
    )
    result = box.run("x = 5; stuck()")
    assert (result.status, result.state) == ("timeout", "kept")
    release.set()
    assert box.run("x, quick()").value == (5, 1)


def test_a_tool_that_uses_its_own_sandbox_gets_an_error(sandbox):
    box = sandbox(tools={"again": lambda: box.run("1").value})
    assert "cannot use the sandbox that called it" in box.run("again()").error.message


@pytest.mark.container
def test_calls_from_threads_run_at_once_up_to_a_limit(sandbox):
    together, running, peak = threading.Barrier(8, timeout=20), set(), []

    def meet(n):
        running.add(n)
        peak.append(len(running))
        together.wait()
        running.remove(n)
        return n

    code = "from concurrent.futures import *\nlist(ThreadPoolExecutor(20).map(meet, range(40)))"
    assert sandbox(tools=[meet]).run(code).value == list(range(40))
    assert max(peak) == 8


@pytest.mark.container
def test_a_child_process_is_told_that_it_cannot_call(box):
    code = "import multiprocessing as m\nwith m.Pool(1) as pool: pool.map(area, [1])"
    assert "child process" in box.run(code).error.message
    assert box.run("stock()").value == 12


def test_names_that_python_normalises(sandbox):
    box = sandbox(tools={"\u00b5": lambda: 1})
    assert box.run("\u00b5() + \ufb01le", {"\ufb01le": 2}).value == 3
