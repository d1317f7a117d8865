import asyncio
import base64
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import smolagents
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox
from smolagents import tool

from tests.support.executors import CONTAINER
from tests.support.waiting import eventually

pytestmark = pytest.mark.container


def test_a_cell_keeps_its_variables_and_gives_its_value(sbx):
    first = sbx.run_code("import sys; x = 20; print('out'); print('err', file=sys.stderr)")
    assert ("".join(first.logs.stdout), "".join(first.logs.stderr)) == ("out\n", "err\n")
    assert first.results == [] and first.error is None
    second = sbx.run_code("x + 22")
    assert second.text == "42" and second.execution_count == first.execution_count + 1
    assert sbx.run_code("'é'").text == "é" and sbx.run_code("x;").results == []
    assert sbx.run_code("{'a': [1, None]}").results[0].json == {"a": [1, None]}
    assert (
        sbx.run_code("import os; os.getcwd(), os.path.expanduser('~')").text.count("/home/user")
        == 2
    )


def test_output_arrives_while_the_cell_runs(sbx):
    def let_it_go_on(message):
        sbx.files.write("go", message.line)

    code = "import os, time\nprint('waiting')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    assert sbx.run_code(code, on_stdout=let_it_go_on, timeout=20).error is None


def test_large_output_arrives_whole(sbx):
    assert (
        "".join(sbx.run_code("print('é\\0' * 1_000_000)").logs.stdout) == "é\0" * 1_000_000 + "\n"
    )


def test_results_in_their_rich_forms(start):
    start(on=CONTAINER)
    sbx = Sandbox.create()
    code = """
import pandas, matplotlib.pyplot as plt
plt.plot([1, 2]); plt.show()
class Formula:
    def _repr_latex_(self): return "$x$"
class Data:
    def _repr_json_(self): return {"a": 1}
display(Formula(), Data())
pandas.DataFrame({"price": [30]})
"""
    seen = []
    execution = sbx.run_code(code, on_result=seen.append)
    plot, formula, data, table = execution.results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG") and not plot.is_main_result
    assert (formula.latex, data.json) == ("$x$", {"a": 1})
    assert table.is_main_result and "<table" in table.html and "price" in execution.text
    assert len(seen) == 4 and sbx.files.list(".") == []


def test_an_error(sbx):
    seen = []
    error = sbx.run_code("def f(): 1 / 0\nf()", on_error=seen.append).error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "in f" in error.traceback and seen == [error]
    assert sbx.run_code("final_answer").error.name == "NameError"
    assert "1 MiB" in sbx.run_code("#" * ((1 << 20) + 1)).error.value


@pytest.mark.parametrize("runaway", ["while True: pass", "sum(range(10**12))"])
def test_a_runaway_cell_times_out_and_keeps_the_earlier_variables(sbx, runaway):
    sbx.run_code("x = 42")
    with pytest.raises(TimeoutException):
        sbx.run_code(runaway, timeout=0.5, envs={"ONLY_NOW": "1"})
    assert sbx.run_code("import os; x, os.environ.get('ONLY_NOW')").text == "(42, None)"


def test_the_ceilings_limits_end_a_cell_with_an_error(start):
    start({"timeout": 1, "memory": "200m"})
    with Sandbox.create() as sbx:
        sbx.run_code("x = 42")
        assert sbx.run_code("while True: pass").error.name == "TimeoutError"
        assert sbx.run_code("b'x' * (300 << 20)").error.name == "MemoryError"
        assert sbx.run_code("sleep 9", language="bash").error.name == "TimeoutError"
        assert sbx.run_code("x").text == "42"


def test_variables_for_a_sandbox_and_for_one_cell():
    with Sandbox.create(envs={"A": "always"}) as sbx:
        probe = "import os; os.environ['A'], os.environ.get('B')"
        assert sbx.run_code(probe, envs={"A": "'é", "B": "b"}).text == "(\"'é\", 'b')"
        assert sbx.run_code(probe).text == "('always', None)"


def test_bash_keeps_its_state_from_cell_to_cell(sbx):
    def bash(code, **options):
        execution = sbx.run_code(code, language="bash", **options)
        return "".join(execution.logs.stdout), execution.error and execution.error.value

    assert bash("x=1; list=(a b); f() { echo in f; }; mkdir 'a b'; cd 'a b'") == ("", None)
    assert bash("echo $ONCE; cat; false", envs={"ONCE": "1"}) == ("1\n", "1")
    with pytest.raises(TimeoutException):
        bash("x=2; sleep 30", timeout=0.3)
    assert bash('echo "$x ${list[1]} $ONCE$PWD"; f') == ("1 b /home/user/a b\nin f\n", None)


@pytest.mark.parametrize(
    ("first", "second", "printed"),
    [
        ("export K=old", "echo $K", "new"),
        ("A=1; IFS=,", 'echo "$A$IFS"', "1,"),
        ("X=1; cd /tmp; trap true EXIT", "echo $X$PWD", "1/tmp"),
        ("PATH=/nowhere; Z=1", "echo $Z$PATH", "1/nowhere"),
        ("unset HOME", "echo ${HOME-unset}", "unset"),
        ("set -eu; Y=1; exit 3", "echo $Y", "1"),
    ],
)
def test_no_cell_of_bash_spoils_the_next(sbx, first, second, printed):
    sbx.run_code(first, language="bash")
    execution = sbx.run_code(second, language="bash", envs={"K": "new"})
    assert (execution.logs.stdout, execution.logs.stderr) == ([f"{printed}\n"], [])


def test_a_cell_of_bash_only_covers_an_earlier_variable(sbx):
    sbx.run_code("export K=old", language="bash")
    sbx.run_code("true", language="bash", envs={"K": "new"})
    assert sbx.run_code("echo $K", language="bash").logs.stdout == ["old\n"]


@pytest.mark.parametrize("how", ["snapshot", "fork", "pause"])
def test_a_cells_own_variables_are_not_saved(sbx, how):
    code = "import time; open('begun', 'w').close(); time.sleep(0.5)"
    with ThreadPoolExecutor(1) as threads:
        threads.submit(sbx.run_code, code, envs={"OWN": "secret"})
        assert eventually(lambda: sbx.files.exists("begun"))
        if how == "snapshot":
            later = Sandbox.create(sbx.create_snapshot().snapshot_id)
        elif how == "fork":
            (later,) = sbx.fork()
        else:
            sbx.pause()
            later = sbx.connect()
    with pytest.raises(SandboxException):
        later.run_code("1", envs={"OWN": "a", "B=AD": "b"})
    assert later.run_code("import os; 'OWN' in os.environ").text == "False"
    later.kill()


def test_a_kill_in_mid_cell_is_no_result(sbx):
    with ThreadPoolExecutor(1) as threads:
        cell = threads.submit(sbx.run_code, "import time; time.sleep(30)")
        time.sleep(0.3)
        assert sbx.kill()
        with pytest.raises(SandboxException, match="killed"):
            cell.result()


def test_the_async_sdk():
    async def use():
        async with await AsyncSandbox.create(metadata={"kind": "async"}) as sbx:
            await sbx.files.write("a.txt", "21")
            assert (await sbx.run_code("int(open('a.txt').read()) * 2")).text == "42"
            cat = await sbx.commands.run("cat", background=True, stdin=True)
            await sbx.commands.send_stdin(cat.pid, "hi")
            await sbx.commands.close_stdin(cat.pid)
            assert (await cat.wait()).stdout == "hi"
            with pytest.raises(TimeoutException):
                await sbx.run_code("while True: pass", timeout=0.3)
            await sbx.run_code("x = 7")
            await sbx.pause()
            again = await AsyncSandbox.connect(sbx.sandbox_id)
            assert (await again.run_code("x")).text == "7"
            reads = await asyncio.gather(*(again.files.read("a.txt") for _ in range(40)))
            assert set(reads) == {"21"}
        assert not await sbx.is_running()

    asyncio.run(use())


def test_smolagents_own_executor_runs_an_agent():
    class Scripted(smolagents.Model):
        replies = iter(["total = add(20, 22)\nprint(total)", "final_answer({'total': total})"])

        def generate(self, messages, **_):
            return smolagents.ChatMessage("assistant", f"<code>\n{next(self.replies)}\n</code>")

    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers.

        Args:
            a: One.
            b: The other.
        """
        return a + b

    with smolagents.CodeAgent([add], Scripted(), executor_type="e2b", verbosity_level=0) as agent:
        assert agent.run("What is 20 and 22?") == {"total": 42}
        assert "42" in agent.memory.steps[1].observations
