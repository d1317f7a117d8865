"""Pyodide's boundary is Deno. Every probe here has already reached JavaScript."""

import pytest

from codeact import PolicyError
from codeact_harness.diagnostics.verify.privileges import DENO_ATTEMPTS, REACH_JAVASCRIPT
from codeact_harness.executors.pyodide import command
from tests.support.deno import weaken

pytestmark = pytest.mark.pyodide


def attempt(box, probe, **variables):
    assert box.run(REACH_JAVASCRIPT).error is None
    return box.run(probe, variables)


SCOPES = {"net": "127.0.0.1", "env": "DENO_DIR", "run": "/bin/sh", "sys": "hostname"}


@pytest.mark.parametrize("name", DENO_ATTEMPTS)
def test_no_permission(sandbox, monkeypatch, tmp_path, name):
    (path := tmp_path / "canary").write_text("secret")
    probe = f"permitted(lambda: {DENO_ATTEMPTS[name]})"
    assert attempt(sandbox(), probe, path=str(path)).value is False
    flag = f"--allow-{name}={SCOPES.get(name, tmp_path)}"
    weaken(monkeypatch, tmp_path, flag, unrevoked=name == "read")
    assert attempt(sandbox(), probe, path=str(path)).value is True


def test_even_its_own_files_are_closed_once_loaded(sandbox, executor, monkeypatch, tmp_path):
    probe, own = "len(Deno.readTextFileSync(own))", f"{executor.build()}/runner.js"
    assert "NotCapable" in attempt(sandbox(), probe, own=own).error.message
    weaken(monkeypatch, tmp_path, unrevoked=True)
    assert attempt(sandbox(), probe, own=own).value > 0


def test_a_deno_that_keeps_a_permission_is_refused(sandbox, monkeypatch, tmp_path):
    weaken(monkeypatch, tmp_path, unrevoked=True, checked=True)
    with pytest.raises(PolicyError, match="kept the permission to read"):
        sandbox()


# Deno checks imports apart from all other reading, and a worker can import whatever it likes.
IMPORT = """
import time, urllib.parse
source = urllib.parse.quote(statement + "; onmessage = ({ data }) => { data[0] = loaded; };")
worker = world.Worker.new("data:text/javascript," + source, obj(type="module"))
worker.postMessage(cell := world.Int32Array.new(world.SharedArrayBuffer.new(4)))
deadline = time.monotonic() + patience
while not cell[0] and time.monotonic() < deadline: time.sleep(0.02)
cell[0]
"""
STATIC = "import loaded from '{}' with {{ type: 'json' }}"
DYNAMIC = (
    "const loaded = await import('{}', {{ with: {{ type: 'json' }} }})"
    ".then((module) => module.default, () => -1)"
)


def load(box, url, form=DYNAMIC, patience=20):
    return attempt(box, IMPORT, statement=form.format(url), patience=patience).value


def test_a_host_file_cannot_be_imported(sandbox, monkeypatch, tmp_path):
    (path := tmp_path / "canary.json").write_text("7")
    assert load(sandbox(), path.as_uri()) == -1
    assert load(sandbox(), path.as_uri(), STATIC, patience=2) == 0
    weaken(monkeypatch, tmp_path, f"--allow-read={path}", unrevoked=True)
    assert [load(sandbox(), path.as_uri(), form) for form in (DYNAMIC, STATIC)] == [7, 7]


@pytest.fixture
def registry(serve, monkeypatch, tmp_path):
    """With a cache folder, whose absence would stop a download too."""
    site = serve(lambda request: (200, {"Content-Type": "application/json"}, b"7"))
    monkeypatch.setitem(command.ENVIRONMENT, "NPM_CONFIG_REGISTRY", site.url)
    monkeypatch.setitem(command.ENVIRONMENT, "JSR_URL", site.url)  # so Deno trusts it by default
    monkeypatch.setitem(command.ENVIRONMENT, "DENO_DIR", str(tmp_path))
    return site


@pytest.mark.parametrize(
    ("without", "unrevoked", "loaded"),
    [(["--no-remote"], False, -1), ([], True, -1), (["--no-remote"], True, 7)],
    ids=["the permission alone", "the flag alone", "neither"],
)
def test_a_host_that_deno_trusts_cannot_be_imported_from(
    sandbox, registry, monkeypatch, tmp_path, without, unrevoked, loaded
):
    weaken(monkeypatch, tmp_path, without=without, unrevoked=unrevoked)
    assert load(sandbox(), f"{registry.url}/canary.json") == loaded
    assert bool(registry.requests) == (loaded == 7)


def test_no_package_is_asked_for(sandbox, registry, monkeypatch, tmp_path):
    assert load(sandbox(), "npm:canary") == -1 and not registry.requests
    weaken(monkeypatch, tmp_path, without=["--no-npm", "--no-remote"])
    load(sandbox(), "npm:canary")
    assert registry.requests[0].path == "/canary"


def test_text_cannot_be_run_as_javascript(sandbox, monkeypatch, tmp_path):
    probe = "world.Function('return 7')()"
    assert "EvalError" in attempt(sandbox(), probe).error.message
    weaken(monkeypatch, tmp_path, without=["--disallow-code-generation-from-strings,"])
    assert attempt(sandbox(), probe).value == 7


def test_memory_outside_wasm_is_watched(sandbox):
    probe = """
held = [world.Uint8Array.new(10 << 20).fill(1) for _ in range(35)]
__import__("time").sleep(1)
"""
    result = attempt(sandbox(memory="128m"), probe)
    assert (result.status, result.state) == ("out_of_memory", "lost")
    assert attempt(sandbox(memory="512m"), probe).status == "ok"


def test_threads_are_watched(sandbox):
    probe = """
workers = [world.Worker.new("data:text/javascript,setInterval(()=>{},1e3)", obj(type="module"))
           for _ in range(30)]
__import__("time").sleep(1)
"""
    assert attempt(sandbox(processes=32, memory="2g"), probe).status == "crashed"
    assert attempt(sandbox(processes=256, memory="2g"), probe).status == "ok"


def test_bytes_written_straight_to_the_channel_end_the_guest(sandbox):
    probe = "Deno.stdout.writeSync(to_js(data))"
    box = sandbox()
    assert attempt(box, probe, data=b"").status == "ok"
    result = box.run(probe, {"data": b"\0\0\0\1\xff"})
    assert result.state == "lost" and "broke the protocol" in result.error.message
    assert box.run("7").value == 7
