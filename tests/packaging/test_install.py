"""Each way to install gives the whole package, which works outside the checkout.

The dependencies are this environment's. `make test-installs` resolves them afresh.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGES = ["agents/codeact", "harness/codeact_harness"]
PACKAGES += ["executor_image/codeact_guest", "proto/codeact_proto"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "dist")

AGENT = """
import sys, codeact, codeact_harness
assert "/site/" in codeact.__file__ and "/site/" in codeact_harness.__file__
lm = lambda messages: "```python\\nfinal_answer(6 * 7)\\n```"
executor = getattr(codeact, sys.argv[1])()
print(executor.build(), codeact.CodeAct("-> answer", lm=lm, executor=executor)().answer)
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


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_every_file_is_installed(source, tmp_path):
    site = install(source, tmp_path)
    names = {path.name for path in site.iterdir() if "dist-info" not in path.name}
    assert names == {"bin", *(Path(package).name for package in PACKAGES)}
    for package in map(Path, PACKAGES):
        assert files(site / package.name) == files(package)


def test_an_installed_agent_runs_on_the_same_guest(executor, tmp_path):
    env = {**os.environ, "PYTHONPATH": str(install("wheel", tmp_path))}
    said = run(sys.executable, "-c", AGENT, type(executor).__name__, env=env, cwd=tmp_path)
    assert said.split() == [executor.build(), "42"]
