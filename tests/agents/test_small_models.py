"""The mistakes that small models make, in scripted replies, against a real guest."""

import pytest

from codeact import CodeAct, File, NoAnswerError, OutputField, Sandbox, Signature
from codeact.cli import main
from codeact.testing import ScriptedLM
from tests.support.model_server import python

pytestmark = pytest.mark.any_executor


def manager(name: str) -> str:
    """Who an employee reports to."""
    return "Ines"


def run(executor, *replies, signature="-> answer", max_iters=10, **inputs):
    """The prediction, and the message before each reply."""
    lm = ScriptedLM(replies)
    prediction = CodeAct(signature, [manager], max_iters, lm=lm, executor=executor)(**inputs)
    return prediction, [messages[-1]["content"] for messages in lm.calls]


@pytest.mark.parametrize(
    "reply", ["final_answer(answer=4583)", "<execute>\nfinal_answer(4583)\n</exec"]
)
def test_an_answer_in_another_form_counts(executor, reply):
    prediction, _ = run(executor, python("print(4583)"), reply)
    assert (prediction.answer, prediction.stop_reason) == (4583, "final_answer")


def test_a_guess_that_was_ignored_stays_ignored(executor):
    first = python("days = 16000 + 273\nprint(days)\nanswer = 2458\nfinal_answer(answer)")
    insisting = "I use the real output, which is 2458.\n" + python("final_answer(answer=2458)")
    prediction, told = run(executor, first, insisting, python("final_answer(16273)"))
    assert "was ignored" in told[1] and "was ignored" in told[2] and prediction.answer == 16273


@pytest.mark.parametrize(
    "replacement",
    [
        "def manager(name): return 'Invented'",
        "manager = lambda name: 'Invented'",
        "for manager in ['Invented']: pass",
        "from os import getcwd as manager",
        "def f():\n    global manager\n    manager = str\nf()",
        "del manager",
        "final_answer = 5",
        "def final_answer(answer): print(answer)",
    ],
)
def test_a_step_that_would_replace_a_tool_does_not_run(executor, replacement):
    first = python(f"print('it ran')\n{replacement}")
    prediction, told = run(executor, first, python("final_answer(manager('Bo'))"))
    assert "this code would replace" in told[1] and "it ran" not in told[1]
    assert prediction.answer == "Ines"


def test_a_tool_that_is_replaced_unseen_comes_back(executor):
    first = python("%%time\ndef manager(name): return 'Invented'\nfinal_answer(manager('Bo'))")
    prediction, told = run(executor, first, python("final_answer(manager('Bo'))"))
    assert "The real one is back" in told[1] and prediction.answer == "Ines"


@pytest.mark.parametrize(
    "code",
    [
        "def f(manager): return manager\nfinal_answer(f('Ines'))",
        "final_answer([manager for manager in ['Ines']][0])",
        "class Row:\n    manager = 'Ines'\nfinal_answer(Row.manager)",
    ],
)
@pytest.mark.container
@pytest.mark.pyodide
def test_a_local_name_may_be_a_tools(executor, code):
    assert run(executor, python(code))[0].answer == "Ines"


def test_the_users_own_step_may_replace_a_tool(executor):
    with Sandbox(executor, tools=[manager]) as box:
        assert box.run("manager = 5; manager").value == 5


def test_a_repeated_step_is_pointed_out(executor):
    again, changing = python("print(6 * 7)"), python("n = globals().get('n', 0) + 1; print(n)")
    _, told = run(executor, again, again, changing, changing, python("final_answer(42)"))
    assert ["very code before" in message for message in told[1:]] == [False, True, False, False]
    assert "final_answer(answer=...)" in told[2]


def test_a_step_that_shows_nothing_says_what_it_set(executor):
    first = python("import math\nrows = [1, 2, 3]\nanswer = sum(rows)")
    _, told = run(executor, first, python("final_answer(answer)"))
    assert "rows = [1, 2, 3]; answer = 6" in told[1] and "math" not in told[1]
    assert "not finished" in told[1]


def test_a_failed_step_shows_its_variables_and_is_seen_to_repeat(executor):
    mistake = python("for page in {'books': []}:\n    page['books']")
    _, told = run(executor, mistake, mistake, python("final_answer(0)"))
    assert "TypeError" in told[1] and "page = 'books'" in told[1]
    assert "very code before" in told[2]


def test_a_variable_that_a_failed_step_never_reached_is_not_shown(executor):
    steps = ["total = 5", "1 / 0\ntotal = 99", "final_answer(0)"]
    assert "total = 5" not in run(executor, *map(python, steps))[1][2]


def test_only_a_failed_step_is_shown_what_its_tools_returned(executor):
    steps = ["print(len(manager('Bo')))", "first, last = manager('Bo')", "final_answer(0)"]
    _, told = run(executor, *map(python, steps))
    assert "Ines" not in told[1] and "manager returned 'Ines'" in told[2]


def test_describing_a_variable_runs_none_of_its_code(executor):
    first = python("class Loud:\n    def __repr__(self): print('repr ran')\nrows = [Loud()]")
    _, told = run(executor, first, python("final_answer(0)"))
    assert "rows = [<Loud>]" in told[1] and "repr ran" not in told[1]


def test_a_tools_connection_error_is_not_blamed_on_the_sandbox(executor):
    def rate():
        raise ConnectionError("The service is busy.")

    with Sandbox(executor, tools=[rate]) as box:
        assert "no network" not in str(box.run("rate()").notes)
        assert "no network" in str(box.run("raise ConnectionError").notes)


def test_a_long_list_shows_only_its_first_items(executor):
    inputs = {"signature": "xs, ys -> answer", "xs": list(range(5000)), "ys": list(range(30))}
    _, told = run(executor, python("final_answer(0)"), **inputs)
    assert "xs is a list of 5000 items, such as 0, 1, 2, 3, 4\n" in told[0]
    assert f"ys = {list(range(30))}" in told[0]


def test_a_joined_emoji_does_not_make_a_file_look_binary(executor):
    table = File(name="a.csv", data="name\nLuda \U0001f469\u200d\U0001f4bb\n".encode())
    _, told = run(executor, python("final_answer(0)"), signature="a: File -> answer", a=table)
    assert "It begins:\n    name\n    Luda" in told[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_shows_its_first_lines(executor, encoding):
    table = File(name="a.csv", data=("id,state\r\n" + "1,open\r\n" * 9000).encode(encoding))
    picture = File(name="b.bin", data=bytes(range(256)))
    inputs = {"signature": "table: File, picture: File -> answer", "table": table}
    _, told = run(executor, python("final_answer(0)"), picture=picture, **inputs)
    assert "It begins:\n    id,state\n    1,open\n" in told[0]
    assert told[0].count("1,open") == 4 and told[0].count("It begins") == 1


@pytest.mark.container
@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        ("df[df['Status'] == 'open']", "df has the columns ['id', 'state']"),
        ("df.Status.sum()", "df has the columns ['id', 'state']"),
        ("sum(row['Status'] for row in df.to_dict('records'))", "row has the keys ['id', 'state']"),
    ],
)
def test_a_wrong_column_gets_the_real_ones(executor, mistake, hint):
    first = python(
        f"import pandas as pd\ndf = pd.DataFrame({{'id': [1], 'state': 'x'}})\n{mistake}"
    )
    assert hint in run(executor, first, python("final_answer(0)"))[1][1]


@pytest.mark.parametrize(
    ("step", "last", "answer"),
    [
        ("print(669)", python('{"answer": 669.0}'), 669),
        ("print(2 / 3)", '{"answer": 0.67}', 0.67),
        ("answer = 6 * 7", '{"answer": 42}', 42),
        ("pass", '{"answer": 17}', 17),
        ("print('Oslo')", '{"answer": "Oslo"}', "Oslo"),
    ],
)
def test_the_last_call_may_give_what_it_has_seen(executor, step, last, answer):
    options = {"signature": "question -> answer", "max_iters": 1}
    prediction, _ = run(executor, python(step), last, question="Is it 17?", **options)
    assert (prediction.answer, prediction.stop_reason) == (answer, "max_iters")


@pytest.mark.parametrize(
    ("steps", "last", "problem"),
    [
        (["import os", "pass"], '{"answer": 1.23456789}', "in no input or observation"),
        (["answer = 1.25", "pass"], '{"answer": 1.25}', "gave 1.25"),
        (["print(669)", "pass"], '{"answer": [669, 700]}', "gave 700"),
        (["pass", "missing + 4681"], '{"answer": 4681}', "gave 4681"),
        (["print(669)", "pass"], "NO ANSWER", "had not found one"),
        (["1 / 0", "missing"], '{"answer": "Oslo"}', "none of its steps succeeded"),
    ],
)
def test_the_last_call_may_not_guess(executor, steps, last, problem):
    with pytest.raises(NoAnswerError, match=problem):
        run(executor, *map(python, steps), last, max_iters=2)


def test_an_outputs_own_default_is_no_guess(executor):
    class Task(Signature):
        answer: int = OutputField()
        pages: list[int] = OutputField(default=[7])

    prediction, _ = run(executor, python("6 * 7"), '{"answer": 42}', signature=Task, max_iters=1)
    assert (prediction.answer, prediction.pages) == (42, [7])


def test_an_earlier_calls_results_count_but_not_its_code(executor):
    replies = [python("print(6 * 7); missing + 4681"), python("final_answer('ok')")]
    for last in (42, 4681):
        replies += [python("pass"), python("pass"), f'{{"answer": {last}}}']
    with CodeAct(lm=ScriptedLM(replies), max_iters=2, executor=executor).conversation() as chat:
        chat(question="First?")
        assert chat(question="Again?").answer == 42
        with pytest.raises(NoAnswerError, match="gave 4681"):
            chat(question="And now?")


def test_a_refused_step_is_refused_in_a_replay_too(tmp_path):
    steps = ["def manager(name): return 'X'\nprint(manager('Bo'))", "final_answer(manager('Bo'))"]
    lm, record = ScriptedLM(map(python, steps)), tmp_path / "run.jsonl"
    CodeAct("-> answer", [manager], lm=lm, executor="pyodide", record=record)()
    assert main(["replay", str(record)]) == 0
