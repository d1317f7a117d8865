"""`make eval` itself, with a scripted model behind a real server."""

import pytest

from benchmarks.eval import __main__ as command
from benchmarks.eval.task import grade
from benchmarks.eval.tasks import PARTS
from tests.support.model_server import ModelServer, python


@pytest.mark.parametrize(
    ("answer", "expected", "verdict"),
    [
        (12, 12, "right"),
        (12.0, 12, "right"),
        (3.456, 3.46, "right"),
        ("The total is\n1,209 units.", 1209, "right"),
        ("It is the East.", "east", "right"),
        (120, 12, "wrong"),
        (-12, 12, "wrong"),
        (3.48, 3.46, "wrong"),
        ("at least one", "east", "wrong"),
        (None, 12, "unanswered"),
        ("I cannot tell.", 12, "unanswered"),
        ("Step 1: read.\nStep 2: add.", 12, "unanswered"),
    ],
)
def test_grading(answer, expected, verdict):
    assert grade(answer, expected) == verdict


def test_the_halves_are_alike_and_share_no_task():
    tuning, held_out = PARTS["tuning"], PARTS["held-out"]
    assert [len(tasks) for tasks in tuning.values()] == [len(tasks) for tasks in held_out.values()]
    names = [task.name for part in (tuning, held_out) for kind in part.values() for task in kind]
    assert len(set(names)) == len(names) >= 40


def test_a_round_scores_each_agent_and_a_second_one_asks_nothing(tmp_path, monkeypatch, capsys):
    script = [
        python("final_answer(get_stock('kettle') + get_stock('blender'))"),
        '{"thought": "", "tool": "finish", "args": {}}',
        '{"answer": 7}',
        "<code>final_answer(get_stock('kettle') + get_stock('blender'))</code>",
    ]
    monkeypatch.setattr(command, "FOLDER", tmp_path)
    with ModelServer(script) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        arguments = ["--model=openai/scripted", "--only=stock-of-two"]
        command.main(arguments)
        first = capsys.readouterr().out
        command.main(arguments)

    assert "| codeact | all | 1 | 1 | 0 | 0 | 1.0 |" in first
    assert "| react | all | 1 | 0 | 1 | 0 | 2.0 | 200 | 20 |" in first
    assert "| smolagents | all | 1 | 1 | 0 | 0 | 1.0 | 100 | 10 |" in first
    assert capsys.readouterr().out == first
    assert len(server.requests) == len(script)
