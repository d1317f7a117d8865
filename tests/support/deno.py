"""A weakened Deno for the controls."""

import shutil
import tempfile
from pathlib import Path

from codeact_harness.executors.pyodide import command
from codeact_harness.executors.pyodide.guest import DenoGuest


def weaken(monkeypatch, tmp_path, *flags, without=(), unrevoked=False, checked=False):
    real = command.command

    def weaker(deno, runner, readable, memory, settings):
        if unrevoked:
            top = Path(tempfile.mkdtemp(dir=tmp_path))
            shutil.copytree(runner.parent.parent / "runtime", top / "runtime")
            runner = shutil.copytree(runner.parent, top / "guest") / runner.name
            runner.write_text(runner.read_text().replace("revokeSync", "querySync"))
            readable = [*readable, top]
        arguments = real(deno, runner, readable, memory, settings)
        for flag in without:  # V8's are all in one argument
            arguments = [one.replace(flag, "") for one in arguments if one != flag]
        return [*arguments[:2], *flags, *arguments[2:]]

    monkeypatch.setattr(command, "command", weaker)
    if not checked:
        monkeypatch.setattr(DenoGuest, "check", lambda self, ready: self._unlink_flag())
