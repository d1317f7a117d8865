"""The clock stops while a person decides, and a guest gains nothing else by that."""

import threading
import time

import pytest

from codeact import Budget, CodeAct, Policy, Tool, events, load_run
from codeact.records.report import report
from codeact.testing import ScriptedLM
from tests.support.executors import ON_GVISOR
from tests.support.model_server import python


def gated(seconds, verdict=True, name="pay", **terms):
    """Return the tool, the calls that it was asked about, and those that ran."""
    asked, ran = [], []

    def approve(name, arguments):
        asked.append(arguments)
        time.sleep(seconds)
        return verdict

    return Tool(lambda n=0: ran.append(n), name, approve=approve, **terms), asked, ran


def test_only_the_wait_for_a_person_is_off_the_clock(sandbox):
    pay, asked, ran = gated(1.3)
    box = sandbox(tools=[pay, Tool(lambda: time.sleep(1.3), "slow")], timeout=1)
    result = box.run("pay(1)")
    assert (result.status, asked, ran) == ("ok", [{"n": 1}], [1])
    assert box.run("slow()").status == "timeout"
    # Under a clock that had stayed still, this loop would end by itself.
    late = box.run("import time; pay(2); t = time.time()\nwhile time.time() < t + 3: pass")
    assert (late.status, late.state, ran) == ("timeout", "kept", [1, 2])
    assert late.notes[0].endswith("pay(2).")


@pytest.mark.container
def test_asking_again_and_again_does_not_hold_the_clock(sandbox):
    refusing, refused, _ = gated(0.1, False, "refusing")
    approving, approved, _ = gated(0.1, True, "approving", approve_timeout=0.3)
    absent, expired, ran = gated(3, True, "absent", approve_timeout=0.2)
    box = sandbox(tools=[refusing, approving, absent], timeout=0.6)
    again = "for _ in range({}):\n  try: {}()\n  except PermissionError as e: last = e"
    assert box.run(again.format(7, "refusing")).status == "ok"
    for name in ("refusing", "approving", "absent"):
        assert box.run(again.format(60, name)).status == "timeout"
    assert len(refused) <= 7 + 11 and len(approved) <= 28 and len(expired) <= 4 and not ran
    assert "did not run: nobody answered in 0.2 s" in box.run("str(last)").value


def test_the_lifetime_holds_and_a_late_yes_runs_nothing(sandbox):
    answer, ran, log = threading.Event(), [], []
    pay = Tool(lambda: ran.append(1), "pay", approve=lambda *_: answer.wait(30))
    result = sandbox(tools=[pay], audit=log.append, lifetime=1.5).run("pay()")
    answer.set()
    time.sleep(0.1)
    assert (result.status, ran) == ("timeout", []) and "lifetime" in result.error.message
    assert "These tool calls were not approved, and did not run: pay()." in result.notes
    seen = [one.details["status"] for one in log if one.kind == "approval"]
    assert seen == ["waiting", "withdrawn"]


@pytest.mark.container
def test_a_steps_processes_outlast_the_wait(sandbox):
    timeout = 8 if ON_GVISOR else 2
    box = sandbox(tools=[gated(timeout + 0.3)[0]], timeout=timeout)
    code = "import subprocess as s\nps = [s.Popen(['sleep', '30']) for _ in range(40)]\npay()\n"
    assert box.run(code + "{p.poll() for p in ps}").value == {None}


@pytest.mark.container
def test_a_run_keeps_its_budget_and_reports_each_question(executor, tmp_path):
    pay, no = gated(3.2)[0], gated(0, "too <b>much</b>", "wire")[0]
    code = "pay('a\\x1b[2J\\u202e')\ntry: wire()\nexcept OSError: pass"
    lm = ScriptedLM([python(code), python("final_answer(1)")])
    options = {"budget": Budget(time=3), "policy": Policy(timeout=2), "record": tmp_path / "r"}
    prediction = CodeAct(tools=[pay, no], lm=lm, executor=executor, **options)(question="?")
    assert prediction.stop_reason == "final_answer" and len(prediction.history) == 2
    assert "did not run: too <b>much</b>" in prediction.history[0].observation

    record = load_run(tmp_path / "r")
    seen = [one for one in record.events if isinstance(one, events.Approval)]
    assert [one.status for one in seen] == ["waiting", "approved", "waiting", "refused"]
    assert seen[0].id == seen[1].id != seen[2].id and seen[0].timeout == 600
    assert str(seen[0]) == r"pay(n='a\x1b[2J\u202e')"
    assert "refused: too &lt;b&gt;much" in report(record)
