"""What only `Remote` has. The contract and security suites run on it too."""

import contextlib
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from codeact import (
    CodeAct,
    ExecutorError,
    Policy,
    PolicyError,
    Pool,
    Pyodide,
    Remote,
    Sandbox,
)
from codeact.cli import main
from codeact.testing import ScriptedLM
from codeact_harness.executors.remote import connection
from tests.support.executors import exists, guest_of, identify, quickest_linux
from tests.support.model_server import python
from tests.support.proxies import free_port, nginx
from tests.support.server import InProcess, Served
from tests.support.waiting import eventually

pytestmark = pytest.mark.container


def answer_with_a_tool(executor):
    def double(number: int) -> int:
        return 2 * number

    lm = ScriptedLM([python("final_answer(double(21))")])
    return CodeAct("question -> answer: int", tools=[double], executor=executor, lm=lm)(
        question="?"
    ).answer


def test_the_name_reads_two_variables(server, monkeypatch):
    monkeypatch.setenv("CODEACT_URL", server.url)
    monkeypatch.setenv("CODEACT_TOKEN", server.token)
    assert answer_with_a_tool("remote") == 42


def test_a_policy_above_the_ceiling_costs_no_call_to_the_model(server):
    lm = ScriptedLM([])
    agent = CodeAct(executor=server.remote(), policy=Policy(memory="3g", cpus=4), lm=lm)
    with pytest.raises(PolicyError, match="memory is 3 GiB, and may be 2 GiB; cpus is 4"):
        agent(question="?")


def test_a_server_on_pyodide():
    with InProcess(Pyodide()) as own, Sandbox(own.remote()) as box:
        assert box.run("import sys; sys.platform").value == "emscripten"
        assert box.run("while True: pass", timeout=0.3).status == "timeout"
        assert box.stats().memory > 0 and not box.runs_programs
        with pytest.raises(PolicyError, match="cannot enforce `cpus`"):
            Sandbox(own.remote(), policy=Policy(cpus=1)).start()


def test_a_sandbox_waits_for_room_and_then_says_why_there_is_none():
    with InProcess(quickest_linux(), max_sandboxes=1, max_wait=1) as own:
        first = Sandbox(own.remote()).start()
        with pytest.raises(ExecutorError, match="max_sandboxes"):
            Sandbox(own.remote()).start()
        closing = threading.Timer(0.2, first.close)
        closing.start()
        with Sandbox(own.remote()) as second:
            assert second.run("1").value == 1
        closing.join()


def test_ps_and_kill(server, monkeypatch, capsys):
    monkeypatch.setenv("CODEACT_TOKEN", server.token)
    with Pool(server.remote(), size=1) as pool, Sandbox(pool, labels={"user": "7"}) as box:
        box.run("data = b'x' * (50 << 20); sum(range(10**7))")
        assert main(["ps", "--json", "--url", server.url]) == 0
        rows = json.loads(capsys.readouterr().out)["sandboxes"]
        (row,) = [row for row in rows if row["id"] == box.id]
        assert (row["tenant"], row["labels"]) == ("operator", {"user": "7"})
        assert row["memory"] > 50 << 20 and row["cpu_time"] > 0.05 and row["age"] > 0
        assert main(["ps", "--url", server.url]) == 0
        assert "user=7" in capsys.readouterr().out

        guest = identify(box)
        assert main(["kill", box.id, "--url", server.url]) == 0
        assert not exists(guest)
        assert "codeact kill" in box.run("data").error.message
        assert main(["kill", "0" * 16, "--url", server.url]) == 1


def test_ps_asks_a_guest_that_runs_elsewhere(server):
    with Sandbox(server.remote()) as box:
        (lease,) = server.leases
        lease.guest.measure = lambda: None
        box.run("data = b'x' * (50 << 20)")
        with ThreadPoolExecutor(2) as threads:
            ours = threads.submit(lambda: [box.stats().memory for _ in range(20)])
            theirs = [server.remote().live_sandboxes()[0].memory for _ in range(20)]
        assert min(*ours.result(), *theirs) > 50 << 20 and box.run("1").value == 1


@pytest.mark.parametrize(
    ("version", "remedy"),
    [
        ("0.0.1 1.1 abc", "Upgrade codeact on the client"),
        ("999.0 99.1 abc", "Upgrade codeact on the server"),
    ],
)
def test_different_versions_say_which_to_upgrade(server, monkeypatch, version, remedy):
    monkeypatch.setattr(connection, "_own_version", lambda: version)
    with pytest.raises(ExecutorError, match=remedy):
        Sandbox(server.remote()).start()


def test_what_is_no_server_is_explained(serve, monkeypatch):
    monkeypatch.setattr(connection, "_PAUSES", ())
    with pytest.raises(ExecutorError, match=r"Cannot reach a server.*codeact serve"):
        Sandbox(Remote(f"http://127.0.0.1:{free_port()}", token="a")).start()
    with pytest.raises(ExecutorError, match=r"status 200.*WebSockets"):
        Sandbox(Remote(serve().url, token="a")).start()


def test_through_nginx(ca, tmp_path):
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(InProcess(quickest_linux()))
        url = stack.enter_context(nginx(own.port, tmp_path, ca))
        with_token = url.replace("//", f"//{own.token}:@")
        assert answer_with_a_tool(Remote(with_token)) == 42
        with Sandbox(Remote(with_token)) as box:
            box.put("large", data := bytes(range(256)) * 50_000)
            assert box.get("large") == data

        def post():
            return requests.post(f"{with_token}/run_code", json={"code": "", "language": "python"})

        assert post().json()["status"] == "Success"
        own.close()
        assert post().status_code == 504
    assert own.token not in (tmp_path / "codeact.log").read_text()


def test_a_proxy_that_drops_the_upgrade_is_explained(server, ca, tmp_path):
    def drop(site):
        return site.replace("proxy_set_header Upgrade $http_upgrade;", "")

    with nginx(server.port, tmp_path, ca, drop) as url, pytest.raises(ExecutorError, match="Upgr"):
        Sandbox(Remote(url, token=server.token)).start()


def test_the_command_from_its_start_to_its_drain(ca, tmp_path, monkeypatch):
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls")
    flags = [f"--tls-cert={tmp_path}/tls", f"--audit={tmp_path}/audit"]
    no_token = {"CODEACT_TOKEN": ""}
    with Served(*flags, executor=quickest_linux().name, env=no_token) as served:
        assert served.url.startswith("https://127.0.0.1:") and len(served.token) >= 32
        box = Sandbox(served.remote(), labels={"server.tenant": "other"}).start()
        assert box.run("x = 1").status == "ok" and served.post("pass").ok
        assert served.metric("codeact_sandboxes", route="remote") == 1
        assert served.metric("codeact_requests_total", route="run_code", status="200") == 1

        served.process.send_signal(signal.SIGTERM)
        assert eventually(lambda: served.get("/healthz").status_code == 503)
        assert served.post("pass").status_code == 504
        monkeypatch.setattr(connection, "_PAUSES", ())
        with pytest.raises(ExecutorError, match="shutting down"):
            Sandbox(served.remote()).start()
        assert box.run("x").value == 1
        box.close()
        assert served.process.wait(20) == 0
        assert [event["reason"] for event in served.events("ended")] == ["was closed"]

    events = [json.loads(line) for line in (tmp_path / "audit").read_text().splitlines()]
    own = [event for event in events if event["sandbox"] == box.id]
    assert [event["action"] for event in own] == ["start", "step", "step", "end"]
    assert own[1]["code"] == "x = 1" and own[1]["labels"] == {"server.tenant": "operator"}
    assert [event["status"] for event in events if event["action"] == "run_code"] == ["Success"]


def test_a_drain_has_an_end():
    with InProcess(quickest_linux(), drain_timeout=0.3) as own, Sandbox(own.remote()) as box:
        guest = guest_of(box)
        own.server.drain()
        assert "shutting down" in box.run("import time; time.sleep(20)").error.message
        own.server.stopped.result(20)
        assert not exists(guest.name)


def test_an_untrusted_certificate_is_refused(server, ca, tmp_path, monkeypatch):
    with nginx(server.port, tmp_path, ca) as url:
        Remote(url, token=server.token).build()
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
        with pytest.raises(ExecutorError, match="not trusted"):
            Remote(url, token=server.token).build()
