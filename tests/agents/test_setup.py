"""`instructions` and `setup`."""

import subprocess
import sys

import pytest

from codeact import CodeAct, ConfigError, Policy, Predict, Signature, load_run
from codeact.records.report import report
from codeact.testing import ScriptedLM
from tests.support.executors import identify, kill
from tests.support.model_server import python

pytestmark = [pytest.mark.any_executor, pytest.mark.any_linux]

FINLIB = '''
from math import sqrt
def npv(rate: float, flows: list[float]) -> float:
    """Net present value.

    A long story."""
    return sum(flow / (1 + rate) ** year for year, flow in enumerate(flows))
'''


def scripted(*steps):
    return ScriptedLM(map(python, steps))


def test_instructions_follow_the_signatures_own():
    lm = ScriptedLM(['{"b": 1}'])
    Predict(Signature("a -> b", "First."), instructions="\n    Second.\n    Third.", lm=lm)(a=1)
    assert lm.calls[0][0]["content"].endswith("First.\n\nSecond.\nThird.")
    with pytest.raises(ConfigError, match="instructions must be text"):
        CodeAct(instructions=["a"])


def test_the_model_is_told_what_it_defines(executor, tmp_path):
    (tmp_path / "finlib.py").write_text(FINLIB)
    setup = '''
        import json, finlib
        RATE = 0.25
        _hidden = 1
        def discounted(flows):
            """At the house rate."""
            return finlib.npv(RATE, flows)
        print("not for the model")
    '''
    lm = scripted("final_answer(discounted(flows))")
    policy = Policy(read_paths={"/team": tmp_path}, env={"PYTHONPATH": "/team"})
    agent = CodeAct("flows -> value", setup=setup, lm=lm, executor=executor, policy=policy)
    assert agent(flows=[1, 5]).value == 5
    prompt = str(lm.calls[0][0]["content"])
    assert (
        "finlib.npv(rate: float, flows: list[float]) -> float\n    Net present value.\n" in prompt
    )
    assert "discounted(flows)\n    At the house rate." in prompt and "RATE = 0.25" in prompt
    for absent in ("_hidden", "long story", "sqrt", "json.dumps", "not for the model", "flows ="):
        assert absent not in prompt


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("x = 1\nimport no_such_module", "(?s)line 2.*No module named 'no_such_module'"),
        ("def (", "SyntaxError"),
        ("while True: pass", "Timeout"),
        ("final_answer(1)", "may not call final_answer"),
    ],
)
def test_a_failure_costs_no_token(executor, setup, said):
    lm = scripted()
    with pytest.raises(ConfigError, match=said):
        CodeAct(setup=setup, lm=lm, executor=executor, policy=Policy(timeout=1))(question="?")
    assert lm.calls == []


@pytest.mark.parametrize(
    ("options", "step", "runs"),
    [
        ({}, "1 / 0", 1),
        ({"isolation": "step"}, "1", 2),
        ({"policy": Policy(checkpoints=False)}, "import os; os._exit(1)", 2),
    ],
    ids=["kept", "a new sandbox", "lost"],
)
def test_it_runs_again_only_where_the_state_is_lost(executor, options, step, runs):
    calls = []
    tools = {"count": lambda: calls.append(1)}
    lm = scripted(step, "final_answer(loud)")
    setup = "count(); loud = question.upper()"
    agent = CodeAct(tools=tools, setup=setup, lm=lm, executor=executor, **options)
    assert agent(question="a").answer == "A" and len(calls) == runs


def test_a_guest_that_dies_while_the_model_thinks(executor):
    replies = [python("final_answer(X)")] * 2

    def lm(_):
        if len(replies) == 2:
            kill(identify(chat.sandbox))
        return replies.pop()

    with CodeAct(setup="X = 7", lm=lm, executor=executor).conversation() as chat:
        assert chat(question="?").answer == 7


@pytest.fixture
def ask(executor, tmp_path):
    """Each call opens the conversation anew, as another process would."""
    path = tmp_path / "chat"

    def ask(setup, step, tools=()):
        agent = CodeAct(tools=tools, setup=setup, lm=scripted(step), executor=executor)
        with agent.conversation(resume=path if path.exists() else None) as chat:
            try:
                return chat(question="?").answer
            finally:
                chat.save(path)

    return ask


def test_a_restored_state_keeps_its_data_and_regains_what_could_not_be_saved(ask):
    setup = "_rows = []\n_numbers = (n for n in range(9))"
    step = "_rows.append(next(_numbers)); final_answer(_rows)"
    assert [ask(setup, step) for _ in range(2)] == [[0], [0, 0]]


def test_a_changed_one_replaces_only_what_no_step_has_changed(ask):
    setup = "rows = []\nRATES = {{'vat': {0}}}\ndef version(): return {0}"
    step = "rows.append(1); final_answer([rows, RATES['vat'], version()])"
    assert ask(setup.format(1), step) == [[1], 1, 1]
    assert ask(setup.format(2), step) == [[1, 1], 2, 2]


def test_a_failure_in_a_conversation_loses_nothing(ask):
    setup = "rows = []\nconnect()\nnumbers = (n for n in [1])"
    step = "rows.append(1); final_answer(rows)"
    assert ask(setup, step, {"connect": lambda: 1}) == [1]
    with pytest.raises(ConfigError, match="ZeroDivisionError"):
        ask(setup, step, {"connect": lambda: 1 / 0})
    assert ask(setup, step, {"connect": lambda: 1}) == [1, 1]


def test_what_it_makes_of_an_input_is_never_stale(executor):
    lm = scripted(*["final_answer(loud)"] * 3)
    setup = "text = text + '!'\nloud = text.upper()"
    with CodeAct("text, n -> answer", setup=setup, lm=lm, executor=executor).conversation() as chat:
        calls = [{"text": "a", "n": 1}, {"text": "b"}, {"n": 2}]
        assert [chat(**inputs).answer for inputs in calls] == ["A!", "B!", "B!"]


def test_a_conversation_runs_it_once(executor):
    lm = scripted(*["final_answer(open('log').read())"] * 2)
    setup = "def f(): pass\nwith open('log', 'a') as log: log.write('x')\ndel log"
    with CodeAct(setup=setup, lm=lm, executor=executor).conversation() as chat:
        assert [chat(question="?").answer for _ in range(2)] == ["x", "x"]
    assert lm.calls[0][0] == lm.calls[1][0]


def test_it_is_recorded_reported_and_replayed(executor, tmp_path):
    path = tmp_path / "run.jsonl"
    options = {"lm": scripted("final_answer(rate)"), "executor": executor, "record": path}
    CodeAct(tools={"look_up": lambda: 7}, setup="rate = look_up()", **options)(question="?")
    page = report(load_run(path))
    assert page.index("Set-up") < page.index("look_up") < page.index("Step 1")
    command = [sys.executable, "-m", "codeact", "replay", path, "--executor", executor.name]
    assert "1 the same, 0 different" in subprocess.check_output(command, text=True)
