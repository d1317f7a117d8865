"""What the host knows stays on the host."""

import secrets

import pytest

from tests.support.canary import finds


@pytest.fixture
def canary():
    return secrets.token_hex(16)


def test_the_hosts_environment_stays_out(sandbox, monkeypatch, canary):
    monkeypatch.setenv("OPENAI_API_KEY", canary)
    assert finds(sandbox(), canary) is False
    assert finds(sandbox(env={"OPENAI_API_KEY": canary}), canary) is True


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


def test_nothing_passes_between_sandboxes(sandbox, canary):
    first, second = sandbox(), sandbox()
    first.run("open('/tmp/note', 'w').write(secret)", {"secret": canary})
    assert finds(first, canary) is True
    assert finds(second, canary) is False
    first.close()
    assert finds(sandbox(), canary) is False


def test_env_copies_only_the_names_that_it_lists(sandbox, monkeypatch, canary):
    monkeypatch.setenv("NAMED", "yes")
    monkeypatch.setenv("UNNAMED", canary)
    box = sandbox(env=["NAMED"])
    assert box.run("import os; os.environ['NAMED']").value == "yes"
    assert finds(box, canary) is False
