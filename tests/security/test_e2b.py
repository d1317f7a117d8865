"""The boundary of the routes for E2B's SDKs."""

import contextlib

import pytest
import requests
from e2b import AuthenticationException, FileNotFoundException, SandboxException
from e2b_code_interpreter import Sandbox

from tests.support.e2b import TENANTS, A, B, point_sdks_at
from tests.support.executors import quickest_linux
from tests.support.server import InProcess

pytestmark = [pytest.mark.container, pytest.mark.docker]


@pytest.fixture
def start(monkeypatch):
    with contextlib.ExitStack() as stack:

        def make(**policy):
            server = stack.enter_context(InProcess(quickest_linux(), policy, tenants=TENANTS))
            point_sdks_at(server, monkeypatch)
            return server

        yield make


def test_a_tenant_reaches_nothing_of_anothers_by_the_api(start):
    server = start()
    own = Sandbox.create(api_key=A, idempotency_key="same")
    snapshot = own.create_snapshot("named").snapshot_id
    assert Sandbox.create(api_key=B, idempotency_key="same").sandbox_id != own.sandbox_id
    one = f"/sandboxes/{own.sandbox_id}"
    requests_about_it = [
        ("GET", one, None),
        ("POST", f"{one}/connect", {}),
        ("POST", f"/v2{one}/connect", {}),
        ("POST", f"{one}/timeout", {"timeout": 300}),
        ("POST", f"{one}/fork", {}),
        ("POST", f"{one}/snapshots", {}),
        ("POST", "/v2/sandboxes", {"templateID": snapshot}),
        ("POST", "/v2/sandboxes", {"templateID": "named"}),
        ("DELETE", f"/templates/{snapshot}", None),
        ("POST", f"{one}/pause", {}),
        ("DELETE", one, None),
    ]

    def send(key, method, path, body=None):
        return requests.request(method, server.url + path, json=body, headers={"X-API-KEY": key})

    for key, is_listed in ((B, False), (server.token, False), (A, True)):
        assert (own.sandbox_id in send(key, "GET", "/v2/sandboxes").text) == is_listed
        assert (snapshot in send(key, "GET", "/snapshots").text) == is_listed
    for request in requests_about_it:
        assert send(B, *request).status_code == 404, request
        assert send(own._envd_access_token, *request).status_code == 401, request
        assert send(A, *request).ok, request


def test_an_access_token_opens_only_its_own_sandbox(start):
    server = start()
    own, other = Sandbox.create(api_key=A), Sandbox.create(api_key=B)
    own.files.write("a", "canary")
    cat = own.commands.run("cat", background=True, stdin=True)
    process = {"process": {"pid": cat.pid}}
    requests_to_it = [
        ("GET", "/health", None),
        ("GET", "/files?path=a", None),
        ("POST", "/files?path=b", {}),
        ("POST", "/execute", {"code": "1"}),
        ("POST", "/filesystem.Filesystem/Stat", {"path": "a"}),
        ("POST", "/process.Process/List", {}),
        ("POST", "/process.Process/SendInput", {**process, "input": {"stdin": "YQ=="}}),
        ("POST", "/process.Process/SendSignal", {**process, "signal": "SIGNAL_SIGKILL"}),
    ]

    def send(headers, method, path, body):
        headers = {"E2b-Sandbox-Id": own.sandbox_id, **headers}
        return requests.request(method, server.url + path, json=body, headers=headers)

    wrong = [{}, {"X-API-KEY": B}, server.headers(B), {"X-Access-Token": B}]
    wrong += [{"X-Access-Token": other._envd_access_token}, {"X-Access-Token": own.sandbox_id}]
    for request in requests_to_it:
        assert {send(headers, *request).status_code for headers in wrong} == {502}, request
        assert send({"X-Access-Token": own._envd_access_token}, *request).ok, request
    assert server.get("/metrics", own._envd_access_token).status_code == 401
    with pytest.raises(AuthenticationException, match="E2B_API_KEY"):
        Sandbox.create(api_key="wrong")


def test_a_path_never_names_a_file_of_the_server(start, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "secret").write_text("canary")
    start(read_paths={str(tmp_path): tmp_path})
    assert Sandbox.create().files.read(f"{tmp_path}/secret") == "canary"

    start()
    sbx = Sandbox.create()
    sbx.commands.run(f"ln -s {tmp_path}/secret link")
    for path in (
        f"{tmp_path}/secret",
        f"../../..{tmp_path}/secret",
        f"/proc/1/root{tmp_path}/secret",
    ):
        with pytest.raises(SandboxException):
            sbx.files.read(path)
    with pytest.raises(FileNotFoundException):
        sbx.files.read("link")
    for path in (f"{tmp_path}/secret", f"{tmp_path}/new", "link"):
        with contextlib.suppress(SandboxException):
            sbx.files.write(path, "changed")
    with contextlib.suppress(SandboxException):
        sbx.files.remove(str(tmp_path))
    sbx.create_snapshot(f"../..{tmp_path}/new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("secret", "canary")]


def test_a_client_can_narrow_the_network_and_never_widen_it(start, serve):
    first, second, unlisted = serve(), serve(), serve()
    start(allow_hosts=[first.address, second.address])

    def reached(**options):
        sbx = Sandbox.create(**options)
        fetch = "import urllib.request as r; r.urlopen({!r}).status"
        return [
            sbx.run_code(fetch.format(one.url)).text == "200" for one in (first, second, unlisted)
        ]

    assert reached() == reached(allow_internet_access=True) == [True, True, False]
    assert reached(allow_internet_access=False) == [False, False, False]
    only_first = {"allow_out": [first.address], "deny_out": ["0.0.0.0/0"]}
    assert reached(network=only_first) == [True, False, False]
    with pytest.raises(SandboxException, match="not within allow_hosts"):
        Sandbox.create(network={"allow_out": [unlisted.address]})


def test_the_ceiling_holds(start):
    start(memory="300m", cpus=1, lifetime=100)
    most = {"memory_mb": 300, "cpu_count": 1, "timeout": 100}
    for option, field in zip(most, ("memory", "cpus", "lifetime"), strict=True):
        with pytest.raises(SandboxException, match=field):
            Sandbox.create(**most | {option: most[option] + 1})
    sbx = Sandbox.create(**most)
    with pytest.raises(SandboxException, match="lifetime"):
        sbx.set_timeout(101)
    assert sbx.commands.run("id -u").stdout != "0\n"
