import os
import subprocess
import sys

import pytest

from codeact import CodeAct, Sandbox, code_tool
from codeact.testing import ScriptedLM
from tests.support.model_server import ModelServer, python

pytestmark = pytest.mark.any_linux


@pytest.fixture(autouse=True)
def skills(tmp_path):
    folder = tmp_path / "skills"
    scripts = {"tax": "from rates import VAT\ndef gross(net): return net * VAT", "rates": "VAT = 2"}
    add(folder, "vat-rules", "Adds value-added tax.", {**scripts, "utils": "", "json": "1 / 0"})
    add(folder, "other", "Something else.", {"utils": "OWNER = 'other'"})
    return folder


def add(folder, name, description, scripts=()):
    (folder / name / "scripts").mkdir(parents=True)
    head = f"name: {name}\ndescription: {description}\nallowed-tools: Bash WebFetch"
    (folder / name / "SKILL.md").write_text(f"---\n{head}\n---\nCall tax.gross.\n")
    for module, code in dict(scripts).items():
        (folder / name / "scripts" / f"{module}.py").write_text(code)


def test_the_model_reads_one_and_imports_its_script(executor, skills):
    steps = [
        "print(read_skill('vat-rules'))",
        "import tax; final_answer(tax.gross(21))",
    ]
    lm = ScriptedLM(map(python, steps))
    assert CodeAct(skills=[skills], lm=lm, executor=executor)(question="?").answer == 42
    prompt = lm.calls[0][0]["content"]
    assert "- other: Something else.\n- vat-rules: Adds value-added tax." in prompt
    assert "tax.gross" not in prompt and "Bash" not in prompt and "no network" in prompt
    assert "Call tax.gross." in lm.calls[1][-1]["content"]


def test_a_script_hides_no_other_module(executor, skills):
    with Sandbox(executor, skills=skills) as box:
        assert box.run("import json; json.dumps(1)").value == "1"
        assert box.run("from scripts.tax import gross; import tax; gross(1)").value == 2
        error = box.run("import utils").error
        assert "/skills/other/scripts and /skills/vat-rules/scripts" in error.message
        assert "Several skills" in box.run("from scripts import utils").error.message
        assert "nearest are: vat-rules" in box.run("read_skill('vat')").error.message
        with box.fork() as fork:
            assert fork.run("gross(2), tax.gross(3)").value == (4, 6)
            assert "Something else" in fork.run("read_skill('other')").value


@pytest.mark.container
def test_a_script_runs_as_a_program_and_nothing_can_be_written(executor, skills):
    (skills / "other/run").write_text("#!/bin/sh\necho ran")
    (skills / "other/run").chmod(0o700)
    with Sandbox(executor, skills=skills) as box:
        assert box.exec("/skills/other/run").stdout == "ran\n"
        assert box.exec("touch /skills/other/new").status == "error"
        assert box.exec("touch /tmp/new").status == "ok"


@pytest.mark.any_executor
def test_hundreds_are_searched(executor, skills):
    for number in range(400):
        add(skills, f"filler-{number}", f"Handles the chore number {number} of the office.")
    steps = ["print(search_skills('add tax to a price', 1))", "import tax; final_answer(tax.VAT)"]
    lm = ScriptedLM(map(python, steps))
    assert CodeAct(skills=[skills], lm=lm, executor=executor)(question="?").answer == 2
    prompt = lm.calls[0][0]["content"]
    assert "402 skills" in prompt and "chore" not in prompt
    assert lm.calls[1][-1]["content"].strip().endswith("\n- vat-rules: Adds value-added tax.")
    with Sandbox(executor, skills=skills) as box:
        box.set_tools([])
        assert "Something else" in code_tool(box)("search_skills('other')")


@pytest.mark.any_executor
def test_code_tool(executor, skills):
    with Sandbox(executor, skills=skills) as box:
        run_python = code_tool(box)
        assert "- vat-rules: Adds value-added tax." in run_python.__doc__
        assert run_python("import tax; tax.gross(4)") == "Value: 8"


@pytest.mark.any_executor
@pytest.mark.long
def test_the_command_and_its_replay(executor, skills, tmp_path):
    def codeact(*arguments):
        command = [sys.executable, "-m", "codeact", *arguments, "--skills", skills]
        options = {"env": os.environ | server.environment, "cwd": tmp_path, "text": True}
        return subprocess.check_output(
            [*command, "--executor", executor.name], stdin=subprocess.DEVNULL, **options
        )

    with ModelServer([python("import tax; final_answer(tax.gross(21))")]) as server:
        assert codeact("run", "?", "--model", "openai/scripted", "--record", "run.jsonl") == "42\n"
    assert "1 the same, 0 different" in codeact("replay", "run.jsonl")
