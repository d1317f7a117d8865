import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import sandbox_fusion as fusion

from codeact import Pyodide
from codeact.server.run_code import request
from tests.support.executors import kill, quickest_linux
from tests.support.proxies import connect
from tests.support.server import InProcess
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

SLEEP = "import time; time.sleep({})"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def with_credentials(server):
    return server.url.replace("//", f"//codeact:{server.token}@")


def test_the_real_client_works_with_only_a_url(server):
    order = fusion.RunCodeRequest(
        code="import helper\nopen('out/a', 'w').write(helper.WORD + input())\nprint('é')",
        language="python",
        stdin="!",
        files={"helper.py": encoded("WORD = 'hi'"), "out/old": encoded(""), "left out": None},
        fetch_files=["out/a", "missing"],
    )
    reply = fusion.run_code(order, with_credentials(server), max_attempts=1)
    assert reply.status == "Success" and reply.compile_result is None
    assert (reply.run_result.stdout, reply.run_result.return_code) == ("é\n", 0)
    assert reply.files == {"out/a": encoded("hi!")}
    assert "'missing' was not fetched" in reply.message


@pytest.mark.parametrize(
    ("language", "code", "summary"),
    [
        ("python", "raise SystemExit(3)", "run failed"),
        ("python", "def", "run failed"),
        ("python", "while True: pass", "run timeout"),
        ("python", SLEEP.format(30), "run timeout"),
        ("python", "import os; os.kill(os.getpid(), 11)", "run failed"),
        ("bash", "test $((1 + 1)) = 2", "Success"),
        ("nodejs", "process.exit(0)", "Success"),
        ("cpp", "int main() {}", "Success"),
        ("cpp", "int main() { nothing; }", "compile failed"),
    ],
)
def test_the_real_client_tells_how_it_ended(server, language, code, summary):
    if language in ("nodejs", "cpp") and quickest_linux().name != "bubblewrap":
        pytest.skip("the default image has no compilers")
    order = fusion.RunCodeRequest(code=code, language=language, run_timeout=0.7)
    reply = fusion.run_code(order, with_credentials(server), max_attempts=1)
    names = fusion.SummaryMapping(
        RunFailed="run failed", RunTimeout="run timeout", CompileFailed="compile failed"
    )
    assert fusion.summary_run_code_result(reply, names) == summary
    assert (reply.status == "Success") == (summary == "Success")


def test_verls_default_request_gets_its_memory(server):
    def fill(megabytes, limit):
        code = f"print(len(b'x' * ({megabytes} << 20)))"
        fields = {"stdin": None, "files": {}, "fetch_files": [], "compile_timeout": 10}
        return server.post(code, run_timeout=10, memory_limit_MB=limit, **fields).json()

    assert fill(900, 1024)["status"] == "Success"
    over = fill(120, 100)
    assert over["status"] == "Failed" and "more than 100 MiB" in over["message"]
    assert over["run_result"]["status"] == "Finished" and over["run_result"]["return_code"]


def test_a_large_input_and_output_arrive_whole(server):
    text = 'line \\ "é"\n' * 300_000
    reply = server.post("import sys; sys.stdout.write(sys.stdin.read())", stdin=text).json()
    assert reply["run_result"]["stdout"] == text


def test_output_that_is_cut_is_no_success():
    with InProcess(quickest_linux(), {"max_output": 100}) as small:
        assert small.post("print('x' * 99)").json()["status"] == "Success"
        reply = small.post("print('x' * 100)").json()
    assert reply["status"] == "Failed" and reply["run_result"]["return_code"]
    assert "wrote more than 100 bytes" in reply["message"]


def test_a_file_that_cannot_be_written_is_named(server):
    reply = server.post("pass", files={"/usr/a": ""})
    assert reply.status_code == 400 and "/usr/a" in reply.json()["message"]


def test_the_operators_policy_and_languages_apply(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "a").write_text("data")
    policy = {"read_paths": {"/data": tmp_path}, "env": {"WORD": "set"}}
    languages = {
        "sh": {"file": "a.sh", "run": ["sh", "a.sh"]},
        "absent": {"file": "a", "run": ["no-such-program"]},
    }
    with InProcess(quickest_linux(), policy, languages=languages) as own:
        reply = own.post("cat /data/a; echo $WORD", language="sh").json()
        assert reply["run_result"]["stdout"] == "dataset\n"
        refusal = own.post("", language="absent")
    assert refusal.status_code == 501 and "no-such-program" in refusal.json()["message"]


def test_a_ceiling_too_low_for_the_compiler_is_no_compile_error():
    if quickest_linux().name != "bubblewrap":
        pytest.skip("the default image has no compilers")
    with InProcess(quickest_linux(), {"memory": "170m"}) as own:
        reply = own.post("#include <bits/stdc++.h>\nint main() {}", language="cpp")
    assert reply.status_code == 400 and "compiler needs more" in reply.json()["message"]


def test_bodies_of_unknown_length_count_as_what_they_are(server):
    def post(_):
        body = iter([json.dumps({"code": SLEEP.format(0.1), "language": "python"}).encode()])
        return requests.post(f"{server.url}/run_code", body, headers=server.headers()).status_code

    with ThreadPoolExecutor(12) as threads:
        assert set(threads.map(post, range(12))) == {200}


def test_pyodide_has_no_programs():
    with InProcess(Pyodide()) as own:
        reply = own.post("pass")
    assert reply.status_code == 501 and "--executor" in reply.json()["message"]


def test_the_clock_starts_at_execution_and_the_rest_is_shed():
    def post(_):
        reply = own.post(SLEEP.format(0.6), run_timeout=1)
        return reply.status_code, reply.json()["status"]

    with InProcess(quickest_linux(), concurrency=1, max_queue=3) as own:
        with ThreadPoolExecutor(6) as threads:
            replies = list(threads.map(post, range(6)))
        assert sorted(replies) == [(200, "Success")] * 4 + [(504, "SandboxError")] * 2
        assert own.metric("codeact_shed_total", cause="max_queue") == 2


def test_a_request_is_answered_before_its_client_gives_up(monkeypatch):
    monkeypatch.setattr(request, "_CLIENTS_PATIENCE", 2.5)
    with InProcess(quickest_linux(), concurrency=1) as own, ThreadPoolExecutor(1) as threads:
        slow = threads.submit(own.post, SLEEP.format(20), run_timeout=30)
        assert eventually(lambda: own.leases)
        assert own.post("pass", compile_timeout=0.1, run_timeout=0.5).status_code == 504
        assert not slow.done() and own.metric("codeact_shed_total", cause="too_slow") == 1
        own.server.stop()
        assert slow.result().status_code == 504


def test_a_lost_guest_is_never_the_programs_failure(server):
    def kill_next_guest():
        def guests():
            return {lease.guest.name for lease in server.leases if lease.guest} - killed

        assert eventually(guests)
        time.sleep(0.3)
        (name,) = guests()
        killed.add(name)
        kill(name)

    killed = set()
    with ThreadPoolExecutor(1) as threads:
        for kills, expected in ((1, (200, "Success")), (2, (504, "SandboxError"))):
            reply = threads.submit(server.post, SLEEP.format(1.5))
            for _ in range(kills):
                kill_next_guest()
            assert (reply.result().status_code, reply.result().json()["status"]) == expected


def test_a_program_ends_when_its_client_leaves(server):
    body = json.dumps({"code": SLEEP.format(60), "language": "python", "run_timeout": 60})
    head = f"Authorization: Bearer {server.token}\r\nContent-Length: {len(body)}"
    with connect(server.port) as client:
        client.sendall(f"POST /run_code HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\n{body}".encode())
        assert eventually(lambda: server.leases)
    assert eventually(lambda: not server.leases)


def test_other_routes_and_methods_say_so(server):
    assert requests.get(f"{server.url}/healthz").text == "ok\n"
    assert server.get("/run_code").json()["message"] == "Method Not Allowed"
    assert "/run_code" in server.get("/run_jupyter").json()["message"]
