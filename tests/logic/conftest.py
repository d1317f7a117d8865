import pytest

from codeact import Policy, Sandbox
from codeact_harness.common import clock as real_clock
from tests.support.scripted import Clock, ScriptedExecutor


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CODEACT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(real_clock, "now", clock.now)
    monkeypatch.setattr(real_clock, "sleep_time", clock.sleep_time)
    return clock


@pytest.fixture
def scripted():
    executor = ScriptedExecutor()
    yield executor
    executor.gate.set()


@pytest.fixture
def make(scripted, clock):
    """Makes sandboxes on the scripted executor, from Policy fields, without starting them."""
    made = []

    def make(tools=None, **policy):
        made.append(Sandbox(scripted, tools=tools, policy=Policy(**policy)))
        return made[-1]

    yield make
    scripted.gate.set()
    for box in made:
        box.close()
