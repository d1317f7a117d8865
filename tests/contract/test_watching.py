"""What a sandbox says of itself, and parking on real guests."""

import json
import threading

import pytest

from codeact import CodeAct, ConfigError, Policy, Sandbox, TransferError, load_run
from codeact.testing import ScriptedLM
from tests.support.checkouts import make_checkout
from tests.support.executors import exists, identify
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_linux


def test_stats_work_in_mid_step_and_start_no_guest(executor):
    seen = []
    box = Sandbox(executor, tools={"look": lambda: seen.append(box.stats())})
    assert (box.stats().memory, box.status, list(box.tools)) == (0, "empty", ["look"])
    with box:
        box.run("look(); data = b'x' * (80 << 20); sum(range(10**7)); look(); del data")
        before, during = seen
        after = box.stats()
        assert box.status == "running" and not box.closed
    assert during.memory - before.memory > 70 << 20 and during.cpu_time > before.cpu_time
    assert after.peak_memory >= during.memory and before.processes >= 1
    assert box.closed and box.stats().processes == 0


@pytest.mark.container
def test_stats_count_programs_and_may_be_asked_for_by_many(sandbox):
    box = sandbox()
    before = box.stats()
    box.exec("setsid sleep 60 >/dev/null 2>&1 & python3 -c \"b'x' * (90 << 20)\"")
    seen = []
    threads = [threading.Thread(target=lambda: seen.append(box.stats())) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 8 and all(stats.processes > before.processes for stats in seen)
    assert seen[0].peak_memory > 90 << 20 > seen[0].memory


@pytest.mark.container
def test_one_id_joins_the_container_the_audit_log_and_the_record(executor, engine, tmp_path):
    def find():
        (container,) = engine.containers(filters={"label": f"codeact.label.run={runs[0]}"})
        return container["Labels"]["codeact.id"], container["Names"][0].lstrip("/")

    runs, log, record = [], tmp_path / "audit", tmp_path / "record"
    agent = CodeAct(
        tools=[find],
        lm=ScriptedLM([python("final_answer(find())")]),
        executor=executor,
        audit=log,
        record=record,
        on_event=lambda event: runs.append(event.run),
    )
    sandbox_id, name = agent(question="?").answer
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(event["sandbox"], event["guest"]) for event in events} == {(sandbox_id, name)}
    assert events[0]["labels"] == {"run": load_run(record).id}
    assert load_run(record).events[1].sandbox == sandbox_id


@pytest.mark.parametrize(
    "labels", [{"a b": "1"}, {"user": 7}, {"user": "a\nb"}, {"x" * 49: ""}, ["user"], {1: "a"}]
)
def test_a_wrong_label_is_refused(labels):
    with pytest.raises(ConfigError, match="label"):
        Sandbox(labels=labels)
    assert Sandbox(labels={"user.id": "Zoë & co"}).labels == {"user.id": "Zoë & co"}


@pytest.mark.any_executor
def test_files_are_listed_and_fetched_within_a_bound(sandbox):
    box = sandbox()
    assert box.list_files() == {}
    box.put("sub/a.txt", b"12345")
    assert {path: info.size for path, info in box.list_files().items()} == {"/tmp/sub/a.txt": 5}
    assert box.get("sub/a.txt", max_size=5) == b"12345"
    with pytest.raises(TransferError, match="larger"):
        box.get("sub/a.txt", max_size=4)


def test_any_sandbox_parks_and_comes_back(executor):
    with Sandbox(executor, max_idle=0.3) as box:
        box.run("import os; os.environ['MODE'] = 'fast'; rows = [1]; open('f', 'w').write('x')")
        guest = identify(box)
        assert eventually(lambda: box.status == "parked" and not exists(guest))
        result = box.run("os.environ['MODE'], rows, open('f').read()")
        assert (result.value, result.notes) == (("fast", [1], "x"), ())


@pytest.mark.container
@pytest.mark.parametrize(
    ("work", "stays"),
    [
        ("git status; echo new > b.py", False),
        ("git -c user.name=a -c user.email=a@a.test commit --allow-empty -m mine", True),
        ("mkdir build; echo half > build/out", True),
        ("setsid sleep 60 >/dev/null 2>&1 &", True),
    ],
)
def test_a_guest_stays_for_work_that_no_snapshot_holds(executor, tmp_path, work, stays):
    saves = []
    make_checkout(tmp_path)
    policy = Policy(write_paths={"/repo": tmp_path}, exclude=["build"])
    with Sandbox(executor, policy=policy, max_idle=0.3, audit=saves.append) as box:
        assert box.exec(work, cwd="/repo").status == "ok"
        assert eventually(lambda: any(event.kind == "snapshot" for event in saves))
        assert eventually(lambda: box.status == "parked", 0.5 if stays else 20) != stays
