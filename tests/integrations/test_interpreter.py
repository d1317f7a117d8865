"""PythonInterpreter by itself."""

import contextlib
import subprocess
import sys

import pytest

from codeact import (
    CodeAct,
    CodeExecutionError,
    CodeInterpreterError,
    ConfigError,
    FinalOutput,
    Policy,
    PythonInterpreter,
)
from codeact.testing import ScriptedLM
from codeact_harness.common import block_on, on_io_loop
from codeact_harness.executors.pyodide import install
from tests.support.executors import session_of
from tests.support.model_server import python

pytestmark = pytest.mark.any_executor


@pytest.fixture
def make(executor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        yield lambda **given: stack.enter_context(PythonInterpreter(executor=executor, **given))


def test_results_and_errors(make):
    interp = make()
    assert interp("print(1 + 2)") == "3\n" and interp("x = n", {"n": 4}) == ""
    assert interp("[x, None]") == [4, None] and interp("{x}") == "{4}"
    assert interp("SUBMIT((x,))") == FinalOutput({"output": (4,)})
    with pytest.raises(SyntaxError):
        interp("x +")
    with pytest.raises(CodeExecutionError, match=r"(?s)so far.*ZeroDivisionError"):
        interp("print('so far'); 1 / 0")
    interp.shutdown()
    interp.shutdown()
    with pytest.raises(CodeInterpreterError, match="closed") as caught:
        interp("1")
    assert not isinstance(caught.value, CodeExecutionError)


def test_tools_and_fields_are_live(make):
    interp = make(tools={"first": lambda: 1}, output_fields=[{"name": "a"}, {"name": "b"}])
    assert interp("SUBMIT(first(), b=2)").output == {"a": 1, "b": 2}
    with pytest.raises(CodeExecutionError, match=r"SUBMIT\(a, b\): missing"):
        interp("SUBMIT(1)")
    interp.tools["__dunder__"] = interp.tools.pop("first")
    interp.output_fields = [{"name": "c"}]
    assert interp("SUBMIT([__dunder__(), 'first' in dir()])").output == {"c": [1, False]}


def test_it_goes_on_after_a_hard_failure(make):
    interp = make(policy=Policy(timeout=1, memory="128m"))
    interp.start()
    block_on(on_io_loop(session_of(interp.sandbox).close()))
    assert interp("SUBMIT(0)").output == {"output": 0}
    for code, told in [("while 1: pass", "TimeoutError"), ("b'x' * 2**30", "MemoryError")]:
        with pytest.raises(CodeExecutionError, match=told):
            interp(code)
    block_on(on_io_loop(session_of(interp.sandbox).close()))
    with pytest.raises(CodeExecutionError, match="replaced"):
        interp("1")
    assert interp("SUBMIT(1)").output == {"output": 1}


@pytest.mark.parametrize("sync_files", [True, False])
def test_paths_keep_their_names(make, tmp_path, sync_files):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.txt").write_text("in")
    (log := tmp_path / "log.txt").write_text("a")
    interp = make(enable_read_paths=["./data"], enable_write_paths=[log], sync_files=sync_files)
    assert interp("open('./data/in.txt').read() + open('/sandbox/data/in.txt').read()") == "inin"
    interp("for path in '/sandbox/log.txt', log: open(path, 'a').write('b')", {"log": str(log)})
    assert interp("open('/sandbox/log.txt').read()") == "abb"
    assert log.read_text() == ("abb" if sync_files else "a")


def test_only_what_is_enabled_is_reached(make, serve, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    site = serve(lambda _: (200, {}, b"ok"))
    fetch = f"import urllib.request; urllib.request.urlopen({site.url!r}).read().decode()"
    look = "import os; [os.environ.get('GREETING')]"
    opened = make(enable_env_vars=["GREETING", "UNSET"], enable_network_access=[site.address])
    assert (opened(look), opened(fetch)) == (["hello"], "ok")
    closed = make()
    assert closed(look) == [None]
    with pytest.raises(CodeExecutionError):
        closed(fetch)


def test_our_agent_takes_one(make, tmp_path):
    (tmp_path / "n.txt").write_text("4")
    interp = make(enable_read_paths=["n.txt"], tools={"double": lambda text: 2 * int(text)})
    lm = ScriptedLM([python("final_answer(double(open('n.txt').read()))")])
    assert CodeAct("-> answer", lm=lm, interpreter=interp)().answer == 8
    with pytest.raises(ConfigError, match="to the interpreter"):
        CodeAct(interpreter=interp, policy=Policy())


def test_deno_command_names_the_program_and_grants_nothing():
    with pytest.warns(match="Only the program"):
        interp = PythonInterpreter([install.deno(), "run", "--allow-all", "runner.js"])
    with interp:
        assert interp("import sys; sys.platform") == "emscripten"
    with pytest.raises(CodeInterpreterError, match="no program"):
        PythonInterpreter(["/nonexistent/deno"]).start()
    with pytest.raises(ConfigError, match="Drop one"):
        PythonInterpreter(["deno"], executor="container")


def test_it_needs_no_framework():
    program = """
import sys
sys.modules.update(dict.fromkeys(["dspy", "smolagents", "mcp", "langchain_core", "kubernetes"]))
from codeact import *
with PythonInterpreter(executor="pyodide") as interp: print(interp("SUBMIT(1)"))
try: SmolagentsExecutor()
except ConfigError as error: print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "FinalOutput(output={'output': 1})" in said and ".[smolagents]" in said
