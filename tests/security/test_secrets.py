"""What the host knows stays on the host."""

import secrets

import pytest

# The canary goes in as two halves, or the search would find its own source.
SEARCH = """
import gc, glob, os, sys
def texts():
    yield repr(os.environ) + repr(sys.argv)
    for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline") + glob.glob("/tmp/*"):
        try: yield open(path, errors="replace").read()
        except OSError: pass
    for holder in gc.get_objects():
        yield from (item for item in gc.get_referents(holder) if type(item) is str)
any(head in text and text.partition(head)[2].startswith(tail) for text in texts())
"""


@pytest.fixture
def canary():
    return secrets.token_hex(16)


def finds(box, canary):
    return box.run(SEARCH, {"head": canary[:16], "tail": canary[16:]}).value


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
