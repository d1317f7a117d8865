"""What is particular to Pyodide: its cache, its packages and its declared gaps."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from codeact import CodeAct, ExecutorError, PolicyError, Pyodide, Sandbox
from codeact.testing import ScriptedLM
from codeact_harness.executors.pyodide import GAPS, install, packages
from tests.support.executors import guest_of
from tests.support.model_server import python
from tests.support.wheels import index, wheel

pytestmark = pytest.mark.pyodide

RUN = "import codeact; print(codeact.Sandbox('pyodide').run('6 * 7').value)"


@pytest.fixture
def cache(executor, tmp_path, monkeypatch):
    """A cache of the test's own, already filled, under an awkward name."""
    guest, top = Path(executor.build()), tmp_path / "my cache, é"
    for folder in (guest, guest.with_name("runtime")):
        shutil.copytree(folder, top / "pyodide" / install.VERSION / folder.name)
    monkeypatch.setenv("CODEACT_CACHE", str(top))
    return top / "pyodide" / install.VERSION


@pytest.fixture
def local_packages(serve, monkeypatch, cache):
    """Sends pip and Pyodide's own builds to servers on loopback."""

    def use(pypi, builds):
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{serve(pypi).url}/simple")
        monkeypatch.setenv("CODEACT_PYODIDE_MIRROR", serve(builds).url)

    return use


def nothing(request):
    return 404, {}, b""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import threading; threading.Thread().start()", "thread"),
        ("import subprocess; subprocess.run(['ls'])", "processes"),
        ("import os; os.system('ls')", "no subprocesses"),
        ("import socket; socket.socket().connect(('127.0.0.1', 1))", "no sockets"),
        ("import urllib.request; urllib.request.urlopen('http://api.test')", "no network"),
    ],
)
def test_a_gap_is_an_ordinary_error(box, code, message):
    result = box.run(code)
    assert result.state == "kept" and message in result.error.message


def test_the_gaps_are_in_the_prompt_and_in_the_docs(executor):
    lm = ScriptedLM([python("final_answer(1)")])
    CodeAct(lm=lm, executor=executor)(question="?")
    docs = " ".join(Path("docs/executors.md").read_text().replace("`", "").split())
    assert all(gap in lm.calls[0][0]["content"] and gap in docs for gap in GAPS)


def test_a_limit_that_it_cannot_enforce_is_refused(sandbox):
    with pytest.raises(PolicyError, match="cannot enforce `cpus`"):
        sandbox(cpus=1)


def test_the_snapshot_is_used_and_randomness_is_not_in_it(sandbox):
    boxes = sandbox(), sandbox()
    code = "import os, random, uuid; {random.random(), os.urandom(8), uuid.uuid4()}"
    assert len(boxes[0].run(code).value | boxes[1].run(code).value) == 6
    guest = guest_of(boxes[0])
    boxes[0].close()
    assert guest.stderr_tail() == ""


@pytest.mark.long
def test_it_starts_without_a_snapshot_that_will_not_load(sandbox, cache):
    (guest_folder,) = cache.glob("guest-*")
    (guest_folder / "checksums.json").write_text("{}")  # or it would simply be made again
    os.truncate(guest_folder / "snapshot.bin", 5_000_000)
    box = sandbox()
    assert box.run("6 * 7").value == 42
    guest = guest_of(box)
    box.close()
    assert "without the snapshot" in guest.stderr_tail()


@pytest.mark.long
def test_two_processes_repair_a_damaged_cache_at_once_and_offline(cache, serve):
    (guest_folder,) = cache.glob("guest-*")
    os.truncate(guest_folder / "library.zip", 100)
    shutil.copytree(guest_folder, f"{guest_folder}.partial")
    registry = serve(nothing)
    env = {**os.environ, "NPM_CONFIG_REGISTRY": registry.url}
    runs = [
        subprocess.Popen([sys.executable, "-c", RUN], env=env, stdout=-1, stderr=-1) for _ in "ab"
    ]
    outputs, progress = zip(*(run.communicate() for run in runs), strict=True)
    assert outputs == (b"42\n", b"42\n") and b"".join(progress).count(b"snapshot") == 1
    assert registry.requests == [] and not list(cache.glob("*.partial"))


@pytest.mark.parametrize("fault", ["cut short", "altered"])
def test_a_bad_download_leaves_nothing(executor, cache, serve, monkeypatch, fault):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(cache / "runtime/pyodide.mjs", "package/pyodide.mjs")
    shutil.rmtree(cache)

    def registry(request):
        if request.path.endswith(".tgz"):
            return 200, {}, buffer.getvalue()[: 1000 if fault == "cut short" else None]
        return 404, {}, b""

    site = serve(registry)
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", site.url)
    with pytest.raises(ExecutorError, match="Cannot fetch Pyodide"):
        executor.build()
    assert any(request.path.endswith(".tgz") for request in site.requests)
    assert list(cache.iterdir()) == []


def test_a_node_project_around_it_and_a_linked_cache_change_nothing(cache, tmp_path):
    project = tmp_path / "project"
    (project / "node_modules/pyodide").mkdir(parents=True)
    for folder in (project, tmp_path):
        (folder / "package.json").write_text(
            '{"type": "commonjs", "dependencies": {"absent": "1"}}'
        )
    (tmp_path / "link").symlink_to(cache.parent.parent)
    before = sorted(project.rglob("*"))
    env = {**os.environ, "CODEACT_CACHE": str(tmp_path / "link")}
    assert subprocess.check_output([sys.executable, "-c", RUN], cwd=project, env=env) == b"42\n"
    assert sorted(project.rglob("*")) == before


@pytest.mark.long
def test_a_pure_wheel_and_a_missing_import(sandbox, local_packages):
    local_packages(index("inhouse"), nothing)
    box = sandbox(Pyodide(packages=["inhouse"]))
    assert box.run("import inhouse; inhouse.VALUE").value == 7
    assert box.environment.packages == ("inhouse==1.0",)
    assert box.run("import pandas").notes == ("Installed beside the standard library: inhouse.",)
    with pytest.raises(ExecutorError, match="Cannot get absent for Pyodide"):
        Pyodide(packages=["absent"]).build()
    local_packages(nothing, nothing)
    assert sandbox(Pyodide(packages=["inhouse"])).run("import inhouse").error is None


@pytest.mark.parametrize("altered", [None, "built", "needed"])
def test_pyodides_own_builds_are_checked(sandbox, local_packages, cache, monkeypatch, altered):
    files = {
        "built": "built-1.0-cp314-cp314-pyemscripten_2026_0_wasm32.whl",
        "needed": "needed-1.0-py3-none-any.whl",
    }
    data = {name: wheel(name) for name in files}
    builds = {
        name: {
            "file_name": files[name],
            "sha256": hashlib.sha256(data[name] + b"x" * (name == altered)).hexdigest(),
            "depends": ["needed"] * (name == "built"),
        }
        for name in files
    }
    lock = {**install.lock_file(cache / "runtime"), "packages": builds}
    monkeypatch.setattr(packages, "lock_file", lambda _: lock)
    local_packages(nothing, lambda request: (200, {}, data[request.path[1:].partition("-")[0]]))
    if altered:
        with pytest.raises(ExecutorError, match=r"(?i)hash"):
            Pyodide(packages=["built"]).build()
    else:
        box = sandbox(Pyodide(packages=["built"]))
        assert box.run("import built, needed; built.VALUE + needed.VALUE").value == 14


@pytest.mark.long
def test_requests_and_pyfetch(sandbox, monkeypatch, request):
    monkeypatch.setenv("CODEACT_PYODIDE_MIRROR", "file:///nonexistent")
    with_requests = Pyodide(packages=["requests==2.34.2"])
    with_requests.build()
    serve, ca = request.getfixturevalue("serve"), request.getfixturevalue("ca")
    site = serve(lambda seen: (200, {}, b'{"got": "%s"}' % seen.body), ca)
    box = sandbox(
        with_requests, allow_hosts=[site.address], credentials={site.address: {"X-Key": "canary"}}
    )
    code = """
import requests
from pyodide.http import pyfetch
session = requests.Session()
fetched = await pyfetch(url, method="POST", body="c")
[session.post(url, "a").json(), session.post(url, "b").json(), await fetched.json(), fetched.ok]
"""
    result = box.run(code, {"url": site.url})
    assert result.error is None, result.error.traceback
    assert (result.value, result.stderr) == ([{"got": "a"}, {"got": "b"}, {"got": "c"}, True], "")
    assert [seen.headers["X-Key"] for seen in site.requests] == ["canary"] * 3
    for refused in ("requests.get(url)", "(await pyfetch(url))"):
        error = box.run(f"{refused}.raise_for_status()", {"url": "https://other.test"}).error
        assert "other.test:443 is not in" in error.message
    assert box.run("for _ in range(80): requests.get(url)", {"url": site.url}).error is None


def test_auto_falls_back_and_says_why_but_container_never_does(executor, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    program = (
        "import codeact\n" + "print(codeact.Sandbox().run('import sys; sys.platform').value)\n" * 2
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "emscripten\n" * 2
    (line,) = run.stderr.splitlines()
    assert "no container engine answered" in line and "codeact build" in line
    with pytest.raises(ExecutorError):
        Sandbox("container").start()
