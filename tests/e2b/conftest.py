"""E2B's own SDKs, unchanged. Every one of their addresses is set to a server of ours."""

import contextlib

import pytest

from tests.support.e2b import TENANTS, point_sdks_at
from tests.support.executors import quickest_linux
from tests.support.server import InProcess


@pytest.fixture(scope="module")
def shared_server():
    templates = {"small": {"memory": "300m", "env": {"FROM_TEMPLATE": "yes"}}}
    with InProcess(quickest_linux(), tenants=TENANTS, templates=templates) as running:
        yield running


@pytest.fixture(autouse=True)
def server(shared_server, monkeypatch):
    point_sdks_at(shared_server, monkeypatch)
    return shared_server


@pytest.fixture
def start(monkeypatch):
    """Starts a server for one test, and points the SDKs at it."""
    with contextlib.ExitStack() as stack:

        def make(policy=(), on=None, **settings):
            own = stack.enter_context(InProcess(on or quickest_linux(), policy, **settings))
            point_sdks_at(own, monkeypatch)
            return own

        yield make


@pytest.fixture
def sbx(server):
    from e2b_code_interpreter import Sandbox

    with Sandbox.create() as sandbox:
        yield sandbox
