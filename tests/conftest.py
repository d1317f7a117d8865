import contextlib
import os
import signal

import pytest
import trustme
from hypothesis import settings

from codeact import Bubblewrap, Policy, Sandbox
from codeact_harness.executors.container.engine import connect
from codeact_harness.sandbox import operation
from codeact_harness.sandbox.files.undo import store as undo_store
from tests.support import bubblewrap, server
from tests.support.executors import (
    CONTAINER,
    EXECUTORS,
    ON_BUBBLEWRAP,
    ON_CLUSTER,
    ON_ENGINE,
    ON_GVISOR,
    ON_SERVER,
    SLOWDOWN,
    missing_engine,
    quickest,
    real_name,
    running,
)
from tests.support.web import Resolver, Site

os.environ["LITELLM_MODE"] = "PRODUCTION"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ.pop("CODEACT_MODEL", None)

# A shell's background job inherits Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Under emulation, even writing a traceback takes longer than a stopped step is usually given.
operation.INTERRUPT_GRACE *= SLOWDOWN

AFTER_A_STEP = """
from codeact_guest.supervisor.router import Router
def end_step(self, result, real=Router._end_step):
    Router._end_step = real
    exec({!r}, {{}})
    real(self, result)
Router._end_step = end_step
import codeact_guest.supervisor.__main__
"""

ON_ANY_LINUX = {
    "container": "bubblewrap",
    "pyodide": pytest.param("pyodide", marks=pytest.mark.long),
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    chosen = any(
        "executor" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")
    )
    if "executor" in metafunc.fixturenames and not chosen:
        names = [name for name in EXECUTORS if metafunc.definition.get_closest_marker(name)]
        if metafunc.definition.get_closest_marker("host_kernel"):
            names = ["container"]
        is_any = metafunc.definition.get_closest_marker("any_executor")
        if is_any and not (names or os.environ.get("TEST_EVERY_EXECUTOR")):
            names = [quickest()]
        names = names or list(EXECUTORS)
        if "container" in names and may_use_bubblewrap(metafunc):
            names = [ON_ANY_LINUX[name] for name in names]
        metafunc.parametrize("executor", names, indirect=True)


def may_use_bubblewrap(metafunc):
    """In the container's place, for a test that needs only some Linux guest."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    needs_image = marks & {"docker", "installs", "host_kernel", "image_packages"}
    needs_image = needs_image or "engine" in metafunc.fixturenames
    if "any_linux" not in marks or needs_image or os.environ.get("TEST_EVERY_EXECUTOR"):
        return False
    return quickest() == "bubblewrap"


def pytest_make_parametrize_id(val, argname):
    return real_name(val) if argname == "executor" and isinstance(val, str) else None


def parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


def is_a_repeat(item):
    """Whether it is a test of an agent that also runs on SQLite, or in a container."""
    if item.path.parent.name not in ("agents", "integrations"):
        return False
    if parameter(item, "url") == "postgresql":
        return True
    is_for_pyodide = item.get_closest_marker("pyodide") or missing_engine()
    return parameter(item, "executor") == "pyodide" and not is_for_pyodide


def pytest_collection_modifyitems(config, items):
    for item in filter(is_a_repeat, items):
        item.add_marker(pytest.mark.long)

    def needs_engine(item):
        return parameter(item, "executor") == "container" or item.get_closest_marker("container")

    def cannot_run(item):
        if not ON_ENGINE and (item.get_closest_marker("docker") or "engine" in item.fixturenames):
            return True
        if item.get_closest_marker("installs") and (ON_CLUSTER or bubblewrap.PACKAGES == "host"):
            return True
        if item.get_closest_marker("bubblewrap") and (ON_SERVER or not ON_BUBBLEWRAP):
            return True
        if item.get_closest_marker("host_kernel") and ON_GVISOR:
            return True
        return needs_engine(item) and missing_engine()

    config.hook.pytest_deselected(items=list(filter(cannot_run, items)))
    items[:] = [item for item in items if not cannot_run(item)]


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput") and missing_engine():
        print(f"\nNOT TESTED: everything that needs a container. {missing_engine()}")


@pytest.fixture(autouse=True, scope="session")
def own_undo_data(tmp_path_factory):
    """Or the tests' would push the developer's own out of the cache."""
    top = tmp_path_factory.mktemp("undo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(undo_store, "folder_of", top.joinpath)
        yield


@pytest.fixture(autouse=True)
def no_server_is_left():
    yield
    server.close_servers()


@pytest.fixture
def executor(request):
    return Bubblewrap() if request.param == "bubblewrap" else EXECUTORS[request.param]


@pytest.fixture
def sandbox(executor):
    """Makes started sandboxes, from Policy fields, and closes them after the test."""
    with contextlib.ExitStack() as stack:

        def make(on=executor, tools=None, audit=None, **policy):
            if SLOWDOWN > 1:
                policy["timeout"] = Policy(**policy).timeout * SLOWDOWN
            return stack.enter_context(
                Sandbox(on, tools=tools, policy=Policy(**policy), audit=audit)
            )

        yield make


@pytest.fixture
def tampered(executor, sandbox):
    """Makes a sandbox, and takes a step after which `code` has run where files are served."""

    def make(code, **policy):
        code = f"import os, time\nfrom codeact_guest.files import service as files\n{code}"
        if not executor.capabilities.linux:
            return (box := sandbox(**policy)), box.run(code)
        box = sandbox(running(["python3", "-c", AFTER_A_STEP.format(code)]), **policy)
        return box, box.run("pass")

    return make


@pytest.fixture(scope="session")
def shared_sandboxes():
    boxes = {}
    yield boxes
    for box in boxes.values():
        box.close()


@pytest.fixture
def box(executor, shared_sandboxes):
    """A default sandbox that tests share, for steps that leave it in good order."""
    if executor not in shared_sandboxes:
        policy = Policy(timeout=Policy().timeout * SLOWDOWN)
        shared_sandboxes[executor] = Sandbox(executor, policy=policy)
    return shared_sandboxes[executor]


@pytest.fixture(scope="session")
def postgres():
    from tests.support import postgres

    if not (postgres.programs() or os.environ.get("CI")):
        pytest.skip("PostgreSQL is not installed: `make postgres`")
    with postgres.Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """That of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/chats.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def worker(url, executor):
    """Makes workers that have one conversation of that database open."""
    from tests.support.stores import Worker

    with contextlib.ExitStack() as stack:
        yield lambda *script, on=executor, **options: stack.enter_context(
            contextlib.closing(Worker(url, on, *script, **options))
        )


@pytest.fixture
def engine():
    with connect(CONTAINER.host) as client:
        yield client


@pytest.fixture
def dns(monkeypatch):
    """The host's resolver, for names under .test. No query and no proxy leaves the machine."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    if ON_CLUSTER:  # or the exec session would go through a test's proxy
        monkeypatch.setenv("no_proxy", "127.0.0.1")
    resolver = Resolver()
    monkeypatch.setattr("socket.getaddrinfo", resolver)
    return resolver


@pytest.fixture
def ca(monkeypatch, tmp_path_factory):
    """An authority that the host trusts."""
    authority, path = trustme.CA(), tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(path))
    return authority


@pytest.fixture
def serve(dns):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Site(*args, **options))
