"""Recording, loading, reporting and replaying runs."""

import datetime
import html.parser
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codeact import CodeAct, ConfigError, NoAnswerError, Policy, Predict, ReAct, load_run
from codeact.cli import main, options
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.records import markup, record_markup
from tests.support.web import FETCH

pytestmark = pytest.mark.any_executor

STORED = Path("tests/agents/stored/run-v1.jsonl")
VALUE = [7**40, {1: (b"\x00", {2.5})}, datetime.date(2020, 2, 29), "\ud800\udc00"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def replay(executor, path, monkeypatch, capsys):
    def replay(*flags):
        monkeypatch.setattr(options, "executor_from", lambda _: executor)
        capsys.readouterr()
        status = main(["replay", str(path), "--json", *map(str, flags)])
        output = capsys.readouterr()
        return status, [step["differences"] for step in json.loads(output.out)["steps"]], output.err

    return replay


def run(executor, path, steps, tools=(), **options):
    lm = ScriptedLM(map(python, steps))
    return CodeAct("x -> answer", tools, lm=lm, executor=executor, record=path, **options)(x=VALUE)


def test_a_run_loads_as_it_was(executor, path):
    steps = ["print('\\x1b\\u2028é'); raise ValueError('\\ud800')", "final_answer(echo(x))"]
    prediction = run(executor, path, steps, {"echo": lambda value: value})
    record = load_run(path)
    assert record.inputs == {"x": VALUE} and record.prediction == prediction
    assert record.error is None and record.usage == prediction.usage
    assert path.read_bytes().isascii() and path.stat().st_mode & 0o077 == 0


def test_no_secret_is_recorded_and_decisions_are(executor, path, serve):
    site = serve()
    policy = Policy(
        allow_hosts=[site.address],
        credentials={site.address: {"X-Key": "canary-one"}},
        env={"KEY": "canary-two"},
    )
    run(
        executor,
        path,
        [FETCH + f"fetch('{site.url}'); fetch('http://other.test'); final_answer(1)"],
        policy=policy,
    )
    decisions = [
        event.details["allowed"] for event in load_run(path).events if event.kind == "access"
    ]
    assert decisions == [True, False] and "canary" not in path.read_text()


def test_a_crash_loses_nothing(executor, path):
    program = """
import os, sys
from codeact import *
reply = "```python\\nprint(%d)\\n```"
lm = lambda messages: reply % 1 if len(messages) == 2 else os.kill(os.getpid(), 9)
CodeAct("-> a", lm=lm, executor=eval(sys.argv[1]), record=sys.argv[2])()
"""
    assert subprocess.call([sys.executable, "-c", program, repr(executor), path]) == -signal.SIGKILL
    crashed = load_run(path)
    assert crashed.history[0].observation == "1" and "ends before" in crashed.error

    path.write_bytes(path.read_bytes() + b'{"version": 1, "ki')
    Predict("-> a", lm=ScriptedLM(["2"]), record=path)()
    with pytest.warns(match="cut short"):
        assert load_run(path).prediction.a == 2 and load_run(path, crashed.id) == crashed


@pytest.mark.parametrize("name", ["run.jsonl", "runs/"])
def test_threads_share_a_file_or_a_folder(tmp_path, name):
    ids = []
    agent = Predict("n -> a", lm=lambda _: "1", record=f"{tmp_path}/{name}", on_event=ids.append)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: agent(n=str(n) * 50_000), range(8)))
    runs = {
        (file, json.loads(line)["run"])
        for file in tmp_path.rglob("*.jsonl")
        for line in file.read_text().splitlines()
    }
    assert sorted(load_run(*one).inputs["n"][0] for one in runs) == list("01234567")


def test_another_file_is_not_written_to(path):
    path.write_text("a,b\n")
    with pytest.raises(ConfigError, match="holds something else"):
        Predict("-> a", lm=ScriptedLM([]), record=path)()
    assert path.read_text() == "a,b\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_record_of_version_1_still_opens(path, encoding):
    path.write_text(STORED.read_text() + "\n", encoding, newline="\r\n")
    record = load_run(path)
    assert record.inputs["x"] == record.prediction.answer == VALUE
    assert record.history[0].result.error.type == "KeyError"
    assert record.history[0].result.artifacts[0].data == b"<b>hi</b>"
    assert main(["report", str(path)]) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "holds no run"),
        (lambda text: "a,b", "line 1 is not a run's event"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade codeact"),
        (lambda text: text.replace('"status": "error"', '"status": 5'), "is damaged"),
        (lambda text: text.replace('"text/html"', '"image/x"'), "is damaged"),
    ],
)
def test_a_bad_record_is_named(path, change, message):
    path.write_text(change(STORED.read_text()))
    with pytest.raises(ConfigError, match=message):
        load_run(path)


def test_the_report_holds_no_markup_but_its_own(executor, path):
    record_markup(path, executor, markup("http://127.0.0.1:1"))
    assert main(["report", str(path)]) == 0
    page, tags = path.with_suffix(".html").read_text(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags} and "\x1b" not in page
    assert [attributes["sandbox"] for tag, attributes in tags if tag == "iframe"] == [""]
    assert all(attributes.get("src", "data:").startswith("data:") for _, attributes in tags)
    assert page.count("&lt;script&gt;") >= 7 and "default-src 'none'" in page


def test_a_small_record_needs_little_memory(path):
    path.write_bytes(STORED.read_bytes())
    script = 'ulimit -v 2000000; exec "$0" -m codeact report "$1"'
    assert subprocess.run(["sh", "-c", script, sys.executable, path]).returncode == 0


def test_a_replay_says_when_it_has_nothing_to_compare_and_which_run_it_took(path, capsys):
    for _ in range(2):
        lm = ScriptedLM(["No code."])
        with pytest.raises(NoAnswerError):
            CodeAct("-> a", lm=lm, executor="pyodide", max_iters=1, record=path)()
    assert main(["replay", str(path)]) == 2
    assert re.search(r"(?s)holds 2 runs.*--id.*no step that ran", capsys.readouterr().err)


def test_a_react_run_reports_and_has_nothing_to_replay(path, capsys):
    lm = ScriptedLM(['{"tool": "f", "args": {"n": 41}}', '{"tool": "finish"}', '{"a": 1}'])
    prediction = ReAct("-> a", {"f": lambda n: n + 1}, lm=lm, record=path)()
    assert load_run(path).prediction.trajectory == prediction.trajectory
    assert main(["report", str(path), "-o", "-"]) == 0 and "f(n=41)" in capsys.readouterr().out
    assert main(["replay", str(path)]) == 2 and "no code to replay" in capsys.readouterr().err


@pytest.mark.parametrize("isolation", ["run", "step"])
def test_a_replay_uses_the_recorded_results(executor, path, replay, isolation):
    calls = []

    def take(items):
        calls.append(items.pop())
        return (len(calls),) if len(calls) < 3 else {}["gone"]

    steps = [
        "x.append(1); take([1]), take([1])",
        "try: take([2])\nexcept KeyError: final_answer(len(x))",
    ]
    run(executor, path, steps, [take], isolation=isolation)
    assert replay() == (0, [{}, {}], "") and len(calls) == 3


def test_a_replay_shows_what_differs(executor, path, replay):
    steps = ["import os; n = os.urandom(8).hex(); print('same'); print(n)", "final_answer(echo(n))"]
    run(executor, path, steps, {"echo": lambda n: n})
    status, (first, second), _ = replay()
    assert status == 1 and [line[0] for line in first["stdout"][:3]] == [" ", "-", "+"]
    assert [line[:6] for line in second["tool calls"]] == ["-echo(", "+echo("]


def test_a_record_opens_no_door(executor, path, replay, tmp_path):
    (tmp_path / "secret").write_text("canary")
    policy = Policy(read_paths={"/data/secret": tmp_path / "secret"}, timeout=20)
    run(executor, path, ["final_answer(open('/data/secret').read())"], policy=policy)
    status, (differences,), hint = replay()
    assert status == 1 and "FileNotFoundError" in differences["error"][0]
    assert "read_paths" in hint and "timeout" not in hint
    assert replay("--read", f"/data/secret={tmp_path}/secret") == (0, [{}], "")
