"""`codeact verify` and `codeact doctor`, and the page of promises that they stand for."""

import json
import re
from pathlib import Path

import pytest

from codeact import Pyodide
from codeact.cli import main, options
from codeact_harness.diagnostics import verify
from tests.support.executors import relaxed


def promises():
    rows = re.findall(r"(?m)^\| (\d+) \|.*\|([^|]*)\|$", Path("docs/security.md").read_text())
    return {int(number): re.findall(r"`([^`]+)`", tests) for number, tests in rows}


def test_every_promise_names_tests_that_exist():
    assert list(promises()) == list(range(1, len(promises()) + 1)) and promises()
    probes = {(probe.promise, probe.name) for probe in verify.PROBES if not probe.as_program}
    for number, tests in promises().items():
        assert tests, f"promise {number} has no test"
        for test in tests:
            if (number, test) not in probes:
                file, _, function = test.partition("::")
                assert f"def {function or 'test_'}" in Path("tests/security", file).read_text()
    assert all(name in promises()[number] for number, name in probes)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(executor, *arguments, probes=()):
        monkeypatch.setattr(options, "executor_from", lambda _: executor)
        monkeypatch.setattr(verify, "PROBES", [p for p in verify.PROBES if p.name in probes])
        return main([*map(str, arguments)]), capsys.readouterr().out

    return run


def test_verify_uses_the_policy_and_leaves_its_folders_alone(executor, run, tmp_path):
    (tmp_path / "policy.toml").write_text('memory = "300m"\n[write_paths]\n"/out" = "results"')
    arguments = "verify", "--json", "--policy", tmp_path / "policy.toml"
    status, output = run(executor, *arguments, probes=["read_back", "output"])
    first, second = json.loads(output)["findings"]
    assert status == 0 and second["verdict"] == "held"
    if isinstance(executor, Pyodide):
        assert first["verdict"] == "not applicable"
    else:
        assert "300 MiB" in first["detail"]
    assert not (tmp_path / "results").exists()


@pytest.mark.container
def test_verify_fails_on_a_broken_promise(executor, run):
    status, output = run(relaxed("user"), "verify", probes=["user", "capabilities"])
    assert status == 1 and re.search(r"user +broken", output) and "1 held, 1 broken" in output


def test_doctor_passes_a_good_setup(executor, run):
    status, output = run(executor, "doctor")
    assert status == 0 and "ran a step" in output


def test_doctor_explains_a_missing_engine(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert main(["doctor", "--executor", "container"]) == 1
    assert re.search(r"engine +BROKEN +No container engine.*start Docker", capsys.readouterr().out)
