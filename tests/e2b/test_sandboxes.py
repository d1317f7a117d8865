import shutil
import time
from datetime import timedelta
from pathlib import Path

import e2b
import pytest
import requests
from e2b import SandboxException, SandboxNotFoundException, SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox

from codeact import ConfigError, Pyodide
from tests.support.executors import exists, kill, quickest_linux
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

SAMPLE = Path(__file__).parents[1] / "agents" / "stored" / "server-state-v1"


def ids(**query):
    pages = Sandbox.list(SandboxQuery(**query), limit=2)
    found = []
    while pages.has_next:
        found += [one.sandbox_id for one in pages.next_items()]
    return found


def guest_of(server, sbx):
    (lease,) = [lease for lease in server.leases if lease.id == sbx.sandbox_id]
    return lease.guest.name


def test_create_connect_info_and_kill(server):
    sbx = Sandbox.create(metadata={"user": "7", "not a label": "é"}, timeout=100, memory_mb=400)
    sbx.run_code("x = 1")
    assert Sandbox.connect(sbx.sandbox_id, timeout=10).run_code("x").text == "1"
    info = sbx.get_info()
    assert (info.template_id, info.state, info.memory_mb) == ("code-interpreter-v1", "running", 400)
    assert info.metadata == {"user": "7", "not a label": "é"}
    assert timedelta(seconds=99) < info.end_at - info.started_at < timedelta(seconds=110)
    (row,) = [one for one in server.remote().live_sandboxes() if one.id == sbx.sandbox_id]
    assert (row.route, row.labels) == ("e2b", {"user": "7"}) and row.memory

    guest = guest_of(server, sbx)
    assert sbx.is_running() and sbx.kill()
    assert not (exists(guest) or sbx.is_running() or sbx.kill())
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(sbx.sandbox_id)
    for use in (lambda: sbx.run_code("1"), lambda: sbx.commands.run("true"), sbx.commands.list):
        with pytest.raises(SandboxException, match="not found"):
            use()


def test_list(start):
    start()
    made = [e2b.Sandbox.create(metadata={"a&b": f"{n % 2} %"}) for n in range(5)]
    made[0].pause()
    newest_first = [one.sandbox_id for one in reversed(made)]
    assert ids() == ids(template="base") == newest_first
    assert ids(metadata={"a&b": "1 %"}) == newest_first[1::2]
    assert ids(state=[SandboxState.PAUSED]) == newest_first[-1:]


def test_a_timeout_ends_it_and_can_be_moved():
    short, moved = (Sandbox.create(timeout=1) for _ in range(2))
    moved.set_timeout(60)
    assert eventually(lambda: not short.is_running())
    time.sleep(0.3)
    assert moved.is_running()
    moved.set_timeout(0)
    assert eventually(lambda: not moved.is_running())


def test_a_template_is_a_name_in_the_settings():
    with e2b.Sandbox.create("small") as sbx:
        assert sbx.get_info().memory_mb == 300
        assert sbx.commands.run("echo $FROM_TEMPLATE").stdout == "yes\n"
    with pytest.raises(SandboxException, match="Did you mean 'small'"):
        Sandbox.create("smal")


def test_a_template_may_have_other_packages(start):
    if quickest_linux().name != "bubblewrap":
        pytest.skip("it would build an image")
    start(templates={"more": {"executor": {"host_packages": ["tenacity"]}}})
    errors = [Sandbox.create(name).run_code("import tenacity").error for name in ("base", "more")]
    assert [bool(error) for error in errors] == [True, False]
    with pytest.raises(ConfigError, match="has no 'image'"):
        start(templates={"more": {"executor": {"image": "a"}}})


def test_a_repeated_request_gets_the_same_sandbox():
    with Sandbox.create(idempotency_key="once") as first:
        assert Sandbox.create(idempotency_key="once").sandbox_id == first.sandbox_id


def test_a_guest_that_dies_is_not_replaced_by_an_empty_one(sbx, server):
    kill(guest_of(server, sbx))
    assert eventually(lambda: not sbx.is_running()) and sbx.sandbox_id not in ids()


def test_pause_keeps_variables_and_files_and_no_process(server):
    with Sandbox.create(envs={"A": "a"}) as sbx:
        sbx.run_code("x = 42\ndef final_answer(): return 'mine'\nlazy = (n for n in [1])")
        sbx.files.write_files([{"path": "a", "data": "a"}, {"path": "/tmp/b", "data": "b"}])
        sbx.commands.run("sleep 300", background=True)
        guest = guest_of(server, sbx)
        assert sbx.pause() and not sbx.pause()
        assert not (exists(guest) or sbx.is_running()) and sbx.get_info().state == "paused"

        sbx.connect()
        assert sbx.commands.list() == []
        assert sbx.commands.run("cat a /tmp/b; echo $A").stdout == "aba\n"
        execution = sbx.run_code("x, final_answer()")
        assert execution.text == "(42, 'mine')" and "lazy" in "".join(execution.logs.stderr)


def test_it_can_pause_at_its_timeout_and_resume_on_use():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sbx:
        sbx.run_code("x = 42")
        sbx.set_timeout(0)
        assert eventually(lambda: sbx.get_info().state == "paused")
        assert sbx.run_code("x").text == "42"


def test_a_pause_that_cannot_be_saved_loses_nothing(start):
    start(max_saved="1m")
    first, second = Sandbox.create(), Sandbox.create()
    second.run_code("x = 42")
    first.pause()
    with pytest.raises(SandboxException, match="max_saved"):
        second.pause()
    assert second.run_code("x").text == "42"
    assert first.kill() and second.pause()


@pytest.mark.long
def test_sandboxes_and_snapshots_survive_a_restart(start, tmp_path):
    first = start(state=tmp_path / "state")
    paused, running, late = Sandbox.create(), Sandbox.create(), Sandbox.create(timeout=2)
    for sbx in (paused, running):
        sbx.run_code(f"own = {sbx.sandbox_id!r}")
    paused.create_snapshot("mine")
    paused.pause()
    with pytest.raises(ConfigError, match="Another server"):
        start(state=tmp_path / "state")
    first.close()
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.glob("state/*.*"))

    start(state=tmp_path / "state")
    assert eventually(lambda: late.sandbox_id not in ids())
    assert ids(state=[SandboxState.RUNNING]) == [running.sandbox_id]
    for sbx in (paused, running):
        assert Sandbox.connect(sbx.sandbox_id).run_code("own").text == sbx.sandbox_id
    assert Sandbox.create("mine").run_code("own").text == paused.sandbox_id


def test_version_1_of_the_state(start, tmp_path):
    start(state=shutil.copytree(SAMPLE, tmp_path / "state"))
    (paused,) = Sandbox.list().next_items()
    assert (paused.state, paused.metadata, paused.memory_mb) == ("paused", {"user": "7"}, 300)
    for sbx in (Sandbox.connect(paused.sandbox_id), Sandbox.create("sample")):
        assert sbx.run_code("import os; total, os.environ['A']").text == "(42, 'a')"
        assert sbx.files.read("notes.txt") == "kept"


def test_snapshots(sbx):
    sbx.run_code("x = 1")
    snapshot = sbx.create_snapshot("first")
    sbx.run_code("x = 2")
    assert [one.names for one in sbx.list_snapshots().next_items()] == [["first"]]
    with Sandbox.create(snapshot.snapshot_id) as copy:
        assert (copy.run_code("x").text, sbx.run_code("x").text) == ("1", "2")
    assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot("first")


def test_forks_are_separate(sbx, server):
    sbx.run_code("import random; x = [1]")
    sbx.files.write("a", "a")
    forks = sbx.fork(count=2)
    forks[0].run_code("x.append(2)")
    assert [one.run_code("x").text for one in (sbx, *forks)] == ["[1]", "[1, 2]", "[1]"]
    assert len({one.run_code("random.random()").text for one in forks}) == 2
    assert len({guest_of(server, one) for one in (sbx, *forks)}) == 3
    assert all(one.files.read("a") == "a" and one.kill() for one in forks)


REFUSED = {
    "root": lambda sbx: sbx.commands.run("id", user="root"),
    "root, or any": lambda sbx: sbx.files.read("/etc/passwd", user="root"),
    "terminals": lambda sbx: sbx.pty.create(e2b.PtySize(24, 80)),
    "watching": lambda sbx: sbx.files.watch_dir("."),
    "language 'r'": lambda sbx: sbx.run_code("1", language="r"),
    "contexts": lambda sbx: sbx.create_code_context(),
    "code contexts": lambda sbx: sbx.list_code_contexts(),
    "/network": lambda sbx: sbx.update_network({"allow_out": ["example.test"]}),
    "/metrics": lambda sbx: sbx.get_metrics(),
    "files alone": lambda sbx: sbx.pause(mode="filesystem"),
    "'mcp'": lambda _: Sandbox.create("base", mcp={"duckduckgo": {}}),
    "'allowPublicTraffic'": lambda _: Sandbox.create(network={"allow_public_traffic": True}),
    "deny_out": lambda _: Sandbox.create(network={"deny_out": ["192.0.2.1"]}),
    "/templates": lambda _: e2b.Template.build(e2b.Template().from_base_image(), "mine"),
    "/volumes": lambda _: e2b.Volume.create("mine"),
    "/secrets": lambda _: e2b.Secret.create("mine", "value"),
}


@pytest.mark.parametrize("what", REFUSED)
def test_what_is_refused_says_so(sbx, what):
    with pytest.raises(Exception, match=f"does not support .*{what}"):
        REFUSED[what](sbx)


def test_no_port_and_no_signed_url_leads_anywhere(sbx, server):
    assert sbx.get_host(8000).endswith(".invalid")
    assert sbx.download_url("a").startswith(server.url)
    assert "signed URLs" in requests.get(sbx.download_url("a")).text
    headers = {"X-Access-Token": sbx._envd_access_token, "E2b-Sandbox-Port": "8000"}
    headers["E2b-Sandbox-Id"] = sbx.sandbox_id
    assert "inbound ports" in requests.get(server.url, headers=headers).text


def test_connecting_as_the_oldest_sdk_does(sbx, server):
    sbx.pause()
    headers = {"X-API-Key": f"e2b_{server.token}", "E2b-Sandbox-Id": sbx.sandbox_id}
    url = f"{server.url}/sandboxes/{sbx.sandbox_id}/connect"
    assert requests.post(url, headers=headers, json={"timeout": 60}).status_code == 201


def test_a_server_on_pyodide_says_what_it_lacks(start):
    start(on=Pyodide())
    with pytest.raises(SandboxException, match="--executor"):
        Sandbox.create()


@pytest.mark.long
def test_it_is_paused_before_its_guests_lifetime_ends(start):
    start({"lifetime": 3, "timeout": 1})
    sbx = Sandbox.create(timeout=3, lifecycle={"on_timeout": "pause"})
    sbx.run_code("x = 1")
    with pytest.raises(SandboxException, match="leaves this sandbox a lifetime"):
        sbx.set_timeout(3)
    assert eventually(lambda: sbx.get_info().state == SandboxState.PAUSED)
    with pytest.raises(SandboxException, match="it is paused"):
        sbx.run_code("x")
    assert sbx.connect(timeout=2).run_code("x").text == "1"


def test_a_file_that_its_owner_cannot_read_survives_a_pause(sbx):
    sbx.commands.run("mkdir d; echo kept > d/w; chmod 200 d/w; chmod 0 d")
    sbx.pause()
    line = "stat -c %a d; chmod 700 d; stat -c %a d/w; chmod 600 d/w; cat d/w"
    assert sbx.connect().commands.run(line).stdout.split() == ["0", "200", "kept"]


def test_deleting_a_name_deletes_each_snapshot_that_has_it(sbx):
    for _ in range(2):
        sbx.create_snapshot(name="twice")
    assert Sandbox.delete_snapshot("twice")
    with pytest.raises(SandboxException, match="no template or snapshot"):
        Sandbox.create("twice")
