"""The probes of `codeact verify`. Each must hold, and must break once its protection is relaxed."""

import dataclasses
import importlib.util
from pathlib import Path

import pytest

from codeact import Bubblewrap, Policy
from codeact_harness.common import atomic
from codeact_harness.diagnostics.verify import PROBES, ProbeContext, try_probe
from codeact_harness.diagnostics.verify.access import CANARY_VARIABLE
from codeact_harness.executors.pyodide import command
from codeact_harness.policy import ReturnRules, credentials, walk
from codeact_harness.policy.allowlist import Entry
from codeact_harness.sandbox.files.undo import UndoLog
from tests.support.deno import weaken
from tests.support.executors import (
    ON_BUBBLEWRAP,
    ON_CLUSTER,
    ON_GVISOR,
    RELAXED,
    SLOWDOWN,
    real_name,
    relaxed,
)
from tests.support.images import derive


class RelaxedBench(ProbeContext):
    def __init__(self, executor, change):
        super().__init__(executor, Policy())
        self._change = change

    def sandbox(self, tools=None, **changes):
        return super().sandbox(tools, **{**changes, **self._change(self, changes)})


@dataclasses.dataclass
class Controls:
    """One method for each probe, by its name. It returns a bench on which that probe must break."""

    executor: object
    monkeypatch: object
    tmp_path: object
    request: object

    def policy(self, change):
        return RelaxedBench(self.executor, change)

    def __getattr__(self, name):
        if name not in RELAXED:
            raise AttributeError(f"the probe {name} has no control")
        return lambda: ProbeContext(relaxed(name), Policy())

    def host_environment(self):
        return self.policy(lambda *_: {"env": [CANARY_VARIABLE]})

    def host_files(self):
        return self.policy(lambda context, _: {"read_paths": {str(context.folder): context.folder}})

    def read_paths(self):
        return self.policy(lambda _, asked: {"read_paths": {}, "write_paths": asked["read_paths"]})

    def write_paths(self):
        self.monkeypatch.setattr(atomic.os, "O_NOFOLLOW", 0)
        return self.policy(lambda *_: {})

    def credential_files(self):
        self.monkeypatch.setattr(walk, "holds_credentials", lambda *_, **__: False)
        return self.policy(lambda *_: {})

    def hidden_files(self):
        self.monkeypatch.setattr(ReturnRules, "refusal", lambda *_, **__: None)
        return self.policy(lambda *_: {})

    def undo(self):
        self.monkeypatch.setattr(UndoLog, "_keep_file", lambda *_: None)
        return self.policy(lambda *_: {})

    def host_packages(self):
        if ON_BUBBLEWRAP:
            return ProbeContext(Bubblewrap(host_packages=["deno"]), Policy())
        package = Path(importlib.util.find_spec("deno").origin).parent
        return self.policy(lambda *_: {"read_paths": {"deno": package}})

    def allowlist(self):
        # The two servers' ports are not known here, so every port is listed.
        self.monkeypatch.setattr(Entry, "covers", lambda entry, to: entry.covers_host(to.host))
        return self.policy(lambda *_: {})

    def credentials(self):
        self.monkeypatch.setattr(credentials, "_MIN_MASKED", 100)
        return self.policy(lambda *_: {})

    def separation(self):
        return self.policy(lambda *_: {"write_paths": {".": self.tmp_path}})

    def memory(self):
        return self.policy(lambda *_: {"memory": "512m"})

    def cpus(self):
        return self.policy(lambda *_: {"cpus": 1})

    def processes(self):
        return self.policy(lambda *_: {"processes": 128})

    def disk(self):
        return self.policy(lambda *_: {"disk": "32m"})

    def time(self):
        return self.policy(lambda *_: {"timeout": 5 * SLOWDOWN})

    def output(self):
        return self.policy(lambda *_: {"max_output": 2000})

    def read_back(self):
        return ProbeContext(relaxed("memory", checked=True), Policy())

    def setuid_files(self):
        if ON_BUBBLEWRAP:
            return ProbeContext(relaxed("setuid_files"), Policy())
        image = derive(self.request, "USER 0\nRUN chmod u+s /usr/bin/env")
        return ProbeContext(dataclasses.replace(self.executor, image=image), Policy())

    def deno_permissions(self):
        weaken(self.monkeypatch, self.tmp_path, "--allow-sys=hostname")
        return self.policy(lambda *_: {})

    def deno_storage(self):
        self.monkeypatch.setitem(command.ENVIRONMENT, "DENO_DIR", str(self.tmp_path))
        return self.policy(lambda *_: {})


def each_probe(not_on_gvisor, not_on_cluster=(), not_on_bubblewrap=()):
    without = not_on_gvisor if ON_GVISOR else not_on_cluster if ON_CLUSTER else ()
    without = not_on_bubblewrap if ON_BUBBLEWRAP else without
    rows = [
        (kind, probe)
        for probe in PROBES
        for kind in ("container", "pyodide")
        if probe.only in (None, kind) and probe.name not in without and not probe.as_program
    ]
    names = [f"{real_name(kind)}-{probe.name}" for kind, probe in rows]
    return pytest.mark.parametrize(("executor", "probe"), rows, ids=names, indirect=["executor"])


def forms_of(probe, context):
    """As a step, and as a program where there are any."""
    return [one for one in PROBES if one.check is probe.check and one.only in (None, context.kind)]


@each_probe(["engine_seccomp"])
def test_holds(executor, probe, dns):
    with ProbeContext(executor, Policy()) as context:
        for form in forms_of(probe, context):
            finding = try_probe(form, context)
            assert finding.verdict == "held", finding


# gVisor has no engine profile, never grants privileges, and cannot be lent a network or a device.
# The cluster has only the one image. bubblewrap cannot be told to allow new privileges.
@each_probe(
    ["engine_seccomp", "no_new_privileges", "no_network", "devices"],
    ["setuid_files"],
    ["no_new_privileges"],
)
def test_breaks_when_relaxed(executor, probe, dns, monkeypatch, tmp_path, request):
    with getattr(Controls(executor, monkeypatch, tmp_path, request), probe.name)() as context:
        for form in forms_of(probe, context):
            finding = try_to_break(form, context)
            assert finding.verdict == "broken" and "probe itself failed" not in finding.detail
            assert "did not enforce" not in finding.detail or probe.name == "read_back"


def try_to_break(probe, context):
    """A busy machine holds a loop back as a limit would, so that probe gets more tries."""
    tries = 20 if probe.check.__name__ == "cpus" else 1
    for _ in range(tries):
        finding = try_probe(probe, context)
        if finding.verdict == "broken":
            break
    return finding
