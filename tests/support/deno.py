"""Reaching JavaScript from a Pyodide step, and a weakened Deno for the controls."""

import shutil
import tempfile
from pathlib import Path

from codeact_harness.executors.pyodide import command
from codeact_harness.executors.pyodide.guest import DenoGuest

# A getter on every object is handed the global one when Emscripten looks for a `document`.
ESCAPE = """
import js, pyodide_js
from pyodide.ffi import create_proxy, to_js
def obj(**fields): return to_js(fields, dict_converter=js.Object.fromEntries)
found = []
js.Object.prototype.__defineGetter__("document", create_proxy(found.append, capture_this=True))
pyodide_js._module.findEventTarget(10)
del js.Object.prototype.document
world = found[0]; Deno = world.Deno
"""


def weaken(monkeypatch, tmp_path, *flags, keep_read=False, checked=False):
    real = command.command

    def weaker(deno, runner, readable, memory, settings):
        if keep_read:
            top = Path(tempfile.mkdtemp(dir=tmp_path))
            shutil.copytree(runner.parent.parent / "runtime", top / "runtime")
            runner = shutil.copytree(runner.parent, top / "guest") / runner.name
            runner.write_text(runner.read_text().replace("revokeSync", "querySync"))
            readable = [*readable, top]
        arguments = real(deno, runner, readable, memory, settings)
        return [*arguments[:2], *flags, *arguments[2:]]

    monkeypatch.setattr(command, "command", weaker)
    if not checked:
        monkeypatch.setattr(DenoGuest, "check", lambda self, ready: self._unlink_flag())
