import json
import os
import socket
import subprocess
import sys
import tempfile

import pytest

from codeact import CodeAct, CodeActError, Container, ExecutorError, Sandbox, Tool
from codeact.testing import ScriptedLM


def lookup():
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: CodeAct(executor="contaner"), "Did you mean 'container'"),
        (lambda: CodeAct(executor="docker"), 'Did you mean "container"'),
        (lambda: CodeAct(executor=None), "executor must be a name"),
        (lambda: CodeAct(policy={"memroy": "1g"}), "Did you mean 'memory'"),
        (lambda: CodeAct(max_iters=0), "1 or more"),
        (lambda: CodeAct(isolation="steps"), "Did you mean 'step'"),
        (lambda: CodeAct()(question="?"), "No model is set.*CODEACT_MODEL"),
        (lambda: CodeAct(lm=ScriptedLM([]))("?"), r"by name: agent\(question=...\)"),
        (
            lambda: CodeAct(lm=ScriptedLM([]))(qestion="?"),
            "no input 'qestion'; question is missing",
        ),
        (lambda: CodeAct(lm=ScriptedLM([]))(question=object()), "'question'.*type object"),
        (lambda: CodeAct("lookup -> a", tools=[lookup]), "both called lookup"),
        (lambda: Sandbox(tools=lookup), "must be a list"),
        (lambda: Sandbox(tools=[lambda: 1]), r"Tool\(func, name="),
        (lambda: Sandbox(tools=[lookup, Tool(print, "lookup")]), "Two tools"),
        (lambda: Sandbox(tools=["lookup"]), "must be callable"),
        (lambda: Sandbox().run(b"1"), "must be a str"),
        (lambda: Sandbox().run("#" * (2**20 + 1)), "longer than 1 MiB"),
        (lambda: Sandbox().run("", {"a b": 1}), "Use a Python name"),
        (lambda: Container(variant="tiny"), "Choose from: data, slim"),
        (lambda: Container(system_packages="gcc"), "must be a list"),
        *(
            (lambda name=name: Container(system_packages=[name]), "not a Debian package")
            for name in ("-oX=1", "a b", "./a.deb", "git-", "lib*")
        ),
        (lambda: Container(packages="polars"), "must be a list"),
        (lambda: Container(packages=["--index-url=x"]), "not a requirement"),
    ],
)
def test_a_mistake_names_its_remedy(mistake, message):
    with pytest.raises(CodeActError, match=message):
        mistake()


def test_no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(ExecutorError, match=r"none \(no such file.*start Docker"):
        Sandbox("container").start()


def test_a_context_whose_engine_is_down_is_named(monkeypatch, tmp_path):
    from docker.context import ContextAPI

    (tmp_path / "config.json").write_text(json.dumps({"currentContext": "remote"}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    ContextAPI.create_context("remote", host="unix:///nonexistent/context.sock")
    with pytest.raises(ExecutorError, match=r"Tried: unix:///nonexistent/context\.sock"):
        Sandbox("container").start()


def test_no_permission_on_the_socket():
    program = """
import os, codeact, codeact_harness.executors.container.guest, encodings.idna, netrc
codeact.Sandbox, codeact.ExecutorError
if os.geteuid() == 0:
    os.setuid(65534)
try:
    codeact.Sandbox("container").start()
except codeact.ExecutorError as error:
    print(error)
"""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/sock")
        os.chmod(f"{folder}/sock", 0)
        env = {**os.environ, "DOCKER_HOST": f"unix://{folder}/sock", "HOME": "/nonexistent"}
        said = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert "permission denied" in said and "usermod" in said


def test_importing_codeact_loads_nothing_slow():
    program = "import sys, codeact; print({'litellm', 'h2', 'docker'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
