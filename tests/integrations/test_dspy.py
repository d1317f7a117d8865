"""The real DSPy, against a loopback model whose words are scripted."""

import dataclasses
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from codeact import Policy, Pool, PythonInterpreter, Sandbox
from tests.support.model_server import ModelServer, python

pytestmark = pytest.mark.any_executor

LAST_WITH_CODEACT = Path(sys.prefix) / "dspy-with-codeact"


@pytest.fixture
def dspy(monkeypatch, tmp_path):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    import dspy

    return dspy


def fields(**values):
    parts = [f"[[ ## {name} ## ]]\n{value}" for name, value in values.items()]
    return "\n\n".join([*parts, "[[ ## completed ## ]]"])


def turn(code):
    return fields(plan="Next.", code=python(code))


def using(dspy, server):
    return dspy.context(
        adapter=dspy.ChatAdapter(),
        lm=dspy.LM("openai/scripted", model_type="chat", cache=False, **server.options),
    )


@pytest.mark.container
@pytest.mark.long
def test_rlm_outlives_a_timeout_and_a_lack_of_memory(dspy, executor):
    def double(n: int) -> int:
        return 2 * n

    factory = PythonInterpreter.factory(executor=executor, policy=Policy(timeout=4, memory="128m"))
    assert isinstance(factory(), dspy.CodeInterpreter)
    script = [
        turn("while 1: pass"),
        turn("b'x' * 2**30"),
        turn("x +"),
        turn("print(word := llm_query('A word?'))"),
        "plum",
        turn("SUBMIT(double(sum(xs)), word=word)"),
    ]
    rlm = dspy.RLM("xs -> total: int, word", tools=[double], interpreter_factory=factory)
    with ModelServer(script) as server, using(dspy, server):
        prediction = rlm(xs=[1, 2])
    assert (prediction.total, prediction.word) == (6, "plum")
    told = [entry["output"] for entry in prediction.trajectory]
    assert "TimeoutError" in told[0] and "MemoryError" in told[1] and "SyntaxError" in told[2]
    system = server.sent(0)["messages"][0]["content"]
    assert "for at most 4 s" in system and "import dspy" not in system


@pytest.mark.long
def test_rlm_has_sub_agents_where_the_guest_has_dspy(dspy, executor):
    if executor.name != "bubblewrap":
        pytest.skip("only bubblewrap has the host's dspy")
    executor = dataclasses.replace(executor, host_packages=["dspy"])
    code = "import dspy; SUBMIT(dspy.Predict('question -> answer')(question='A word?').answer)"
    rlm = dspy.RLM("xs -> word", interpreter_factory=PythonInterpreter.factory(executor=executor))
    with ModelServer([turn(code), fields(answer="plum")]) as server, using(dspy, server):
        assert rlm(xs=[]).word == "plum"
    assert "import dspy" in server.sent(0)["messages"][0]["content"]


def test_evaluate_with_threads_and_an_optimiser(dspy, executor):
    examples = [dspy.Example(n=n, square=n * n).with_inputs("n") for n in range(3)]

    def metric(example, prediction, trace=None):
        return example.square == prediction.square

    with Pool(executor, 2) as pool, ModelServer([turn("SUBMIT(n * n)")] * 9) as server:
        factory = functools.partial(PythonInterpreter, executor=pool)
        rlm = dspy.RLM("n: int -> square: int", interpreter_factory=factory)
        with using(dspy, server):
            assert dspy.Evaluate(devset=examples, metric=metric, num_threads=3)(rlm).score == 100
            optimiser = dspy.BootstrapFewShot(metric, max_bootstrapped_demos=1, max_labeled_demos=0)
            better = optimiser.compile(rlm, trainset=examples)
            assert better.generate_action.demos and better(n=5).square == 25


OLD_CODEACT = """
import dspy, codeact, sys
def triple(n):
    return 3 * n
dspy.configure(lm=dspy.LM("openai/scripted", model_type="chat", cache=False))
factory = codeact.PythonInterpreter.factory(executor=sys.argv[1], policy=codeact.Policy(timeout=2))
prediction = dspy.CodeAct("n -> answer", [triple], interpreter_factory=factory)(n=2)
print(dspy.__version__, prediction.trajectory, prediction.answer)
"""


@pytest.mark.container
@pytest.mark.long
def test_codeact_in_the_last_release_that_has_it(executor, tmp_path):
    assert LAST_WITH_CODEACT.is_dir(), "run `make test`, which installs it"
    (program := tmp_path / "program.py").write_text(OLD_CODEACT)
    script = [
        fields(generated_code=python("while 1: pass"), finished=False),
        fields(generated_code=python("print(triple(2))"), finished=True),
        fields(reasoning="It printed it.", answer="6"),
    ]
    with ModelServer(script) as server:
        path = os.pathsep.join([str(LAST_WITH_CODEACT), *sys.path])
        env = {**os.environ, **server.environment, "PYTHONPATH": path, "DSPY_CACHEDIR": tmp_path}
        command = [sys.executable, program, type(executor).__name__]
        said = subprocess.check_output(command, env=env, text=True)
    assert said.startswith("3.4.") and "TimeoutError" in said
    assert "'code_output_1': '\"6" in said and said.endswith(" 6\n")


def test_a_dspy_tool_is_one_of_ours(dspy):
    async def add(a: int, b: int = 1) -> int:
        return a + b

    args = {"q": {"type": "string"}, "top": {"type": "integer", "minimum": 1}}
    tools = [
        dspy.Tool(add, name="plus", arg_desc={"a": "The first"}),
        dspy.Tool(lambda **given: given, name="web-search", desc="Search.", args=args),
    ]
    with Sandbox("pyodide", tools=tools) as box:
        assert box.run("plus(2), web_search(q='x')").value == (3, {"q": "x"})
        assert "minimum" in box.run("web_search(q='x', top=0)").error.message
