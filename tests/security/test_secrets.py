"""What the host knows stays on the host."""

import json
import secrets
import subprocess
import sys

import pytest

from codeact import LM, CodeAct, Policy
from codeact_harness.diagnostics.verify.access import _SEARCH, finds
from codeact_harness.executors.container.engine import connect
from tests.support.executors import CONTAINER, identify
from tests.support.model_server import KEY, ModelServer, python


@pytest.fixture
def canary():
    return secrets.token_hex(16)


def test_the_model_key_stays_out(executor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    search = python(
        f"head, tail, also = {KEY[:9]!r}, {KEY[9:]!r}, []\n{_SEARCH}".replace(
            "\nany(", "\nfinal_answer(any("
        )
        + ")"
    )
    for env, found in (({}, False), (["OPENAI_API_KEY"], True)):
        with ModelServer([search]) as server:
            lm = LM("openai/x", **server.options)
            assert (
                CodeAct(lm=lm, executor=executor, policy=Policy(env=env))(question="?").answer
                is found
            )


def test_the_hosts_arguments_stay_out(executor, canary):
    program = """
import sys
from codeact import *
from codeact_harness.diagnostics.verify.access import finds
for env in {}, {"ARGUMENTS": " ".join(sys.argv)}:
    print(finds(Sandbox(eval(sys.argv[1]), policy=Policy(env=env)), sys.argv[2]))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program, repr(executor), canary])
        == b"False\nTrue\n"
    )


@pytest.mark.container
def test_dockers_client_settings_stay_out(sandbox, engine, monkeypatch, tmp_path, canary):
    proxies = {"default": {"httpProxy": f"http://me:{canary}@proxy.test"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    box = sandbox()
    assert finds(box, canary) is False
    assert canary not in str(engine.inspect_container(identify(box)))
    with connect(CONTAINER.host) as usual:  # docker-py's own way of making a container
        plain = usual.create_container(CONTAINER.build(), network_disabled=True)
        assert canary in str(usual.inspect_container(plain))
        usual.remove_container(plain)


def test_a_tools_object_stays_on_the_host(sandbox, canary):
    class Client:
        key = canary

        def use(self):
            return len(self.key)

        def reveal(self):
            return self.key

    box = sandbox(tools=[Client().use, Client().reveal])
    assert box.run("use()").value == 32
    assert finds(box, canary) is False
    box.run("told = [reveal()]")
    assert finds(box, canary) is True


def test_env_copies_only_the_names_that_it_lists(sandbox, monkeypatch, canary):
    monkeypatch.setenv("NAMED", "yes")
    monkeypatch.setenv("UNNAMED", canary)
    box = sandbox(env=["NAMED"])
    assert box.run("import os; os.environ['NAMED']").value == "yes"
    assert finds(box, canary) is False
