"""Pyodide's boundary is Deno. Every probe here has already reached JavaScript."""

import pytest

from codeact import PolicyError
from codeact_harness.verify.privileges import DENO_ATTEMPTS, REACH_JAVASCRIPT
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
    weaken(monkeypatch, tmp_path, flag, keep_read=name == "read")
    assert attempt(sandbox(), probe, path=str(path)).value is True


def test_even_its_own_files_are_closed_once_loaded(sandbox, executor, monkeypatch, tmp_path):
    probe, own = "len(Deno.readTextFileSync(own))", f"{executor.build()}/runner.js"
    assert "NotCapable" in attempt(sandbox(), probe, own=own).error.message
    weaken(monkeypatch, tmp_path, keep_read=True)
    assert attempt(sandbox(), probe, own=own).value > 0


def test_a_deno_that_keeps_a_permission_is_refused(sandbox, monkeypatch, tmp_path):
    weaken(monkeypatch, tmp_path, keep_read=True, checked=True)
    with pytest.raises(PolicyError, match="kept the permission to read"):
        sandbox()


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
