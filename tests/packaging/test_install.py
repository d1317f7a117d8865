"""Each way to install gives the whole package, which works outside the checkout.

The lock file hides what users get, so one environment has the newest dependencies instead.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, python

PACKAGES = ["agents/codeact", "harness/codeact_harness"]
PACKAGES += ["executor_image/codeact_guest", "proto/codeact_proto"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "dist")

FRESH = Path(".venv/fresh").absolute()

AGENT = """
import sys, codeact
assert codeact.__file__.startswith(sys.prefix)
executor = getattr(codeact, sys.argv[1])()
print(executor.build(), codeact.CodeAct("-> answer", executor=executor)().answer)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


def install(source, folder):
    shutil.copytree(".", clone := folder / "clone", ignore=NOT_SOURCE)
    if source == "git":
        who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in (["init"], ["add", "."], [*who, "commit", "--no-gpg-sign", "-m", "Copy"]):
            run("git", *command, cwd=clone)
        requirement = f"git+{clone.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{source}", "--no-isolation", cwd=clone)
        (requirement,) = (clone / "dist").iterdir()
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", requirement)
    return folder / "site"


@pytest.mark.parametrize(
    "source", ["wheel", *(pytest.param(one, marks=pytest.mark.long) for one in ("sdist", "git"))]
)
def test_every_file_is_installed(source, tmp_path):
    site = install(source, tmp_path)
    names = {path.name for path in site.iterdir() if "dist-info" not in path.name}
    assert names == {"bin", *(Path(package).name for package in PACKAGES)}
    for package in map(Path, PACKAGES):
        assert files(site / package.name) == files(package)


@pytest.mark.parametrize("executor", ["container", "bubblewrap", "pyodide"], indirect=True)
def test_the_wheel_works_with_the_newest_dependencies(executor, tmp_path):
    assert FRESH.is_dir(), "run `make test`, which installs it"
    with ModelServer([python("final_answer(6 * 7)")]) as server:
        env = {**os.environ, **server.environment, "CODEACT_MODEL": "openai/scripted"}
        name = type(executor).__name__
        said = run(FRESH / "bin/python", "-I", "-c", AGENT, name, env=env, cwd=tmp_path)
    built, answer = said.splitlines()[-1].rsplit(" ", 1)
    assert answer == "42"
    assert built == executor.build() or name != "Container"
