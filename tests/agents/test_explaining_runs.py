"""A record alone explains a failed run."""

import base64

import pytest

from codeact import CodeAct, ConfigError, File, ModelError, ReAct, Tool, load_run
from codeact.cli import main
from codeact.events import ModelCall, ToolUse
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.records import record_awkward

pytestmark = pytest.mark.any_executor

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def test_it_has_each_prompt_once_and_a_tools_traceback(executor, tmp_path):
    lm = record_awkward(path := tmp_path / "run.jsonl", executor)
    record = load_run(path)
    assert record.prompts == lm.calls and len(lm.calls) == 3
    assert [call.repeated for call in record.events_of(ModelCall)] == [0, 2, 4]
    assert "asked for another" in record.events_of(ModelCall)[-1].error

    worked, failed = record.events_of(ToolUse)
    assert worked.traceback == "" and "return {}[key]" in failed.traceback
    assert "codeact_harness" not in failed.traceback
    assert "return {}[key]" not in str(lm.calls)


def test_a_prompts_images_are_left_out(tmp_path):
    lm = ScriptedLM(['{"tool": "finish"}', '{"reasoning": "", "answer": 1}'])
    lm.vision = True
    agent = ReAct("photo: File -> answer", [abs], lm=lm, record=tmp_path / "run.jsonl")
    agent(photo=File(name="a.png", data=PNG))
    sent = str(load_run(tmp_path).prompts[0])
    assert "base64" in str(lm.calls[0]) and "base64" not in sent and "[an image]" in sent


def test_the_report_marks_what_it_cuts_and_explains_what_failed(executor, tmp_path, capsys):
    record_awkward(path := tmp_path / "run.jsonl", executor)
    assert main(["report", str(path), "-o", "-"]) == 0
    page = capsys.readouterr().out
    assert "The record has all 30,000 characters" in page and "return {}[key]" in page
    assert "The call to the model failed" in page.partition("Step 3")[2]


def test_a_folder_is_listed_with_its_failures_first(executor, tmp_path, capsys):
    def run(*replies):
        CodeAct(lm=ScriptedLM(replies), executor=executor, record=tmp_path)(question="?")

    run(python("final_answer(1)"))
    with pytest.raises(ModelError):
        run(python("print('\\x1b[2J')"))
    run(python("final_answer(2)"))
    (tmp_path / "other.jsonl").write_text('{"no": "record"}')

    assert main(["report", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    rows = printed.out.splitlines()[1:4]
    assert "ModelError" in rows[0] and "answered" in rows[1] and "other.jsonl" in printed.err
    failed, newest, oldest = (row.split()[0] for row in rows)

    (tmp_path / "other.jsonl").unlink()
    assert load_run(tmp_path).id == newest and load_run(tmp_path, oldest).prediction.answer == 1
    assert main(["report", str(tmp_path), "--id", failed]) == 0
    assert len(list(tmp_path.glob("*.html"))) == 1
    assert main(["replay", str(tmp_path), "--id", oldest]) == 0
    with pytest.raises(ConfigError, match="lists them"):
        load_run(tmp_path, "0" * 16)


def test_an_empty_folder_says_so(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2 and "holds no run" in capsys.readouterr().err


def test_the_traceback_of_an_approve_that_raises_is_kept(executor):
    def approve(name, arguments):
        return arguments["misspelt"]

    events = []
    lm = ScriptedLM([python("pay()"), python("final_answer(1)")])
    tools = [Tool(lambda: None, "pay", approve=approve)]
    CodeAct("-> answer", tools, lm=lm, executor=executor, on_event=events.append)()
    (use,) = [event for event in events if event.kind == "tool"]
    assert use.error.type == "PermissionError"
    assert 'arguments["misspelt"]' in use.traceback and "KeyError" in use.traceback
