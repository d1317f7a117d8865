import json
import logging

import pytest

from codeact import CodeAct, ConfigError, Sandbox
from codeact.testing import ScriptedLM
from tests.support.model_server import python
from tests.support.web import FETCH

pytestmark = pytest.mark.any_executor


def test_every_crossing_is_one_event(sandbox, serve, tmp_path):
    site, events = serve(), []
    box = sandbox(
        tools={"double": lambda n: 2 * n},
        allow_hosts=[site.address],
        write_paths={"/out": tmp_path},
        audit=events.append,
    )
    box.put("in", b"abc")
    box.run(
        f"{FETCH}double(4); fetch('{site.url}/a?b'); fetch('http://other.test')\n"
        "open('/out/x', 'w')"
    )
    box.get("in")

    expected = [
        ("file", 0, {"action": "copy_in", "path": "/out"}),
        ("file", 0, {"action": "put", "path": "/tmp/in", "size": 3, "error": None}),
        ("tool_call", 1, {"tool": "double", "arguments": "((4,), {})", "error": None}),
        ("network", 1, {"allowed": True, "target": site.address, "method": "GET", "path": "/a"}),
        ("network", 1, {"allowed": False, "target": "other.test:80", "reason": "not_listed"}),
        ("file", 1, {"action": "write_back", "path": "/out/x"}),
        ("step", 1, {"status": "ok", "state": "kept"}),
        ("file", 1, {"action": "get", "size": 3}),
    ]
    for event, (kind, step, details) in zip(events, expected, strict=True):
        assert (event.kind, event.step) == (kind, step) and details.items() <= event.details.items()
    assert len({event.sandbox for event in events}) == 1


def test_json_lines_and_logging(executor, tmp_path, caplog):
    caplog.set_level(logging.INFO, "codeact.audit")
    code = "final_answer('\x1b[2J\u2028')"
    agent = CodeAct(lm=ScriptedLM([python(code)] * 2), executor=executor, audit=tmp_path / "log")
    agent(question=1), agent(question=2)
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines == caplog.messages and all(line.isascii() and line.isprintable() for line in lines)
    first, second = map(json.loads, lines)
    assert (first["version"], first["kind"], first["code"]) == (1, "step", code)
    assert first["sandbox"] != second["sandbox"]


def test_a_failing_callback_is_logged_and_costs_no_step(sandbox, caplog):
    assert sandbox(audit=lambda event: 1 / 0).run("7").value == 7
    assert "could not be delivered" in caplog.text


def test_a_log_that_cannot_be_written_is_refused_at_once(tmp_path):
    with pytest.raises(ConfigError, match="Cannot write the audit log"):
        Sandbox(audit=tmp_path / "no" / "log")
