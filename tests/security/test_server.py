"""The server's own boundary. Its clients here speak the wire themselves, as a hostile one would."""

import contextlib
import json
import logging
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_websocket

from codeact import ConfigError, ExecutorError, Policy, Remote, Sandbox
from codeact.server import connections
from codeact.server.server import Endpoint
from codeact_harness.diagnostics import Gauge
from codeact_harness.executors.remote import connection
from codeact_harness.remote_protocol import GUEST_PATH, QUESTION_PATH, VERSION_HEADER, flow
from codeact_proto import PROTOCOL_VERSION
from codeact_proto.v1 import executor_pb2 as wire
from tests.support import bubblewrap
from tests.support.executors import exists, identify, quickest_linux
from tests.support.proxies import Wire, connect
from tests.support.server import InProcess, Served
from tests.support.waiting import eventually

# With `docker`, it is not repeated when another executor takes the container's place.
pytestmark = [pytest.mark.container, pytest.mark.docker]

A, B = "token-of-a", "token-of-b"
TENANTS = {"a": {"token": A}, "b": {"token": B}}
HELLO = wire.Hello(protocol=PROTOCOL_VERSION, max_output=1000, max_transfer=1 << 20)
MIB = 1 << 20
OWN_VERSION = connection._own_version()


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def make(policy=(), on=None, **settings):
            return stack.enter_context(InProcess(on or quickest_linux(), policy, **settings))

        yield make


def dial(server, path=GUEST_PATH, token=None):
    headers = server.headers(token) | {VERSION_HEADER: OWN_VERSION}
    url = server.url.replace("http", "ws") + path
    return open_websocket(url, additional_headers=headers, proxy=None, ping_interval=None)


def send(client, **body):
    client.send(wire.HostMessage(**body).SerializeToString())


def ask_for_guest(client, **fields):
    """Return the server's answer."""
    with contextlib.suppress(ConnectionClosed):
        client.send(json.dumps({"kind": "start", **fields}))
        send(client, hello=HELLO)
    return next_of(client, "started", "refused")


def next_of(client, *kinds):
    for _ in range(1000):
        message = client.recv(timeout=30)
        if isinstance(message, str) and json.loads(message)["kind"] in kinds:
            return json.loads(message)
    raise AssertionError(kinds)


def is_closed(client, within):
    client.settimeout(within)
    try:
        while client.recv(1 << 20):
            pass
    except TimeoutError:
        return False
    except ConnectionResetError:
        pass
    return True


# Tokens.


def test_no_route_but_healthz_works_without_a_token(start):
    server = start()
    for token, statuses in (("wrong", [401, 401]), (server.token, [200, 200])):
        replies = server.get("/metrics", token), server.post("pass", token)
        assert [reply.status_code for reply in replies] == statuses
    assert requests.get(f"{server.url}/metrics").status_code == 401
    assert requests.get(f"{server.url}/healthz").ok
    for path in (GUEST_PATH, QUESTION_PATH):
        with pytest.raises(InvalidStatus, match="401"), dial(server, path, "wrong"):
            pass
        with dial(server, path):
            pass


def test_another_address_needs_tls_or_a_proxy():
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "example.test"):
        with pytest.raises(ConfigError, match="--behind-proxy"):
            Endpoint(host=host)
        Endpoint(host=host, behind_proxy=True)
        Endpoint(host=host, tls_cert="tls.pem")


def test_no_token_reaches_a_log_or_a_guest(tmp_path, caplog):
    search = "cat /proc/*/environ /proc/*/cmdline; env"
    settings = '[tenants.a]\ntoken = "${A_TOKEN}"'
    options = {"settings": settings, "policy": 'env = ["SHOWN"]'}
    variables = {"A_TOKEN": A, "SHOWN": "granted-on-purpose"}
    flags = ["--verbose", f"--audit={tmp_path}/audit"]
    caplog.set_level(logging.DEBUG)
    with Served(*flags, executor=quickest_linux().name, env=variables, **options) as served:
        with Sandbox(served.remote(A), labels={"shown": "a-label"}) as box:
            seen = box.exec(search).stdout
        clients_log = caplog.text + repr(served.remote(A))
        seen += served.post(search, A, "bash").json()["run_result"]["stdout"]
        served.get(f"/{A}?token={served.token}")
        served.get("/metrics", f"{A}x")
        served.process.send_signal(signal.SIGTERM)
        served.process.wait(20)
        logs = served.log + (tmp_path / "audit").read_text() + served.process.stdout.read()
    assert "granted-on-purpose" in seen and "a-label" in logs and "handshake passed" in clients_log
    assert not [token for token in (A, served.token) if token in seen + logs + clients_log]


def test_no_guest_is_left_after_a_kill_of_the_server():
    with Served(executor=quickest_linux().name) as served, Sandbox(served.remote()) as box:
        guest = identify(box)
        assert exists(guest)
        served.process.kill()
        assert "lost its connection" in box.run("import time; time.sleep(20)").error.message
        assert eventually(lambda: not exists(guest))


def test_a_guest_ends_behind_a_dead_connection(start):
    server = start(heartbeat=0.3)
    with contextlib.closing(Wire(server.port)) as wire_between:
        box = Sandbox(Remote(wire_between.url, token=server.token)).start()
        guest = identify(box)
        assert box.run("import time; time.sleep(1.8)").status == "ok"
        wire_between.is_cut = True
        assert "lost its connection" in box.run("time.sleep(25)").error.message
        assert eventually(lambda: not exists(guest))
        box.close()


# The ceiling.


@pytest.mark.parametrize(
    ("name", "most", "more"),
    [
        ("memory", 100 * MIB, 101 * MIB),
        ("cpus", 0.5, 0.6),
        ("processes", 64, 65),
        ("disk", 10 * MIB, 11 * MIB),
        ("lifetime", 60, 61),
    ],
)
def test_a_request_above_the_ceiling_is_refused_by_name(start, name, most, more):
    server = start({name: most})
    for limits, kind in (({name: more}, "refused"), ({}, "refused"), ({name: most}, "started")):
        with dial(server) as client:
            answer = ask_for_guest(client, limits=limits)
        assert answer["kind"] == kind and (kind == "started" or f"{name} is" in answer["message"])


@pytest.mark.parametrize(
    "fields",
    [
        {"limits": {"read_paths": {"/data": "/etc"}}},
        {"limits": {"env": ["HOME"]}},
        {"image": "other"},
        {"packages": ["six"]},
        {
            "copies": [
                {"path": "/a", "host": "/etc", "writable": False, "is_folder": True, "size": 0}
            ]
        },
        {"copies": [{"path": "/a/../sys", "writable": True, "is_folder": True, "size": 0}]},
    ],
)
def test_a_client_cannot_name_what_is_the_servers(start, fields):
    with dial(start()) as client:
        answer = ask_for_guest(client, **fields)
    assert answer["kind"] == "refused"
    assert "may not name" in answer["message"] or "needs /sys for itself" in answer["message"]


def test_a_remote_guest_has_none_of_the_servers_grants(start, tmp_path, serve):
    tmp_path.chmod(0o755)
    (tmp_path / "a").write_text("file")
    site = serve()
    granted = {"read_paths": {"/data": tmp_path}, "env": {"A": "variable"}}
    server = start({**granted, "allow_hosts": [site.address]})
    fetch = f"import urllib.request as r; print(r.urlopen('{site.url}').read())"
    probe = f'cat /data/a {tmp_path}/a; echo $A; python3 -c "{fetch}"'
    shown = server.post(probe, language="bash").json()["run_result"]["stdout"]
    assert shown == "filevariable\nb'hello'\n"
    with Sandbox(server.remote()) as box:
        assert box.exec(probe).stdout == "\n"


def test_the_server_keeps_the_lifetime_itself(start):
    server = start()
    with dial(server) as short, dial(server) as long:
        names = []
        for client, lifetime in ((long, 60), (short, 0.2)):
            names.append(ask_for_guest(client, limits={"lifetime": lifetime})["name"])
            send(client, assignment=wire.Assignment(lifetime_ms=10**9))
        assert next_of(short, "ended")["reason"] == "reached its lifetime"
        assert eventually(lambda: not exists(names[1])) and exists(names[0])


def test_the_server_checks_a_guest_whatever_its_client_does(start):
    if quickest_linux().name != "bubblewrap":
        pytest.skip("it weakens bubblewrap")
    for checked, kind in ((True, "refused"), (False, "started")):
        lax = bubblewrap.Altered(limits=(("memory", "1g"),), checked=checked)
        with dial(start(on=lax)) as client:
            assert ask_for_guest(client)["kind"] == kind


def test_run_code_has_the_whole_ceiling(start):
    server = start({"memory": "300m", "timeout": 5, "disk": "4m", "processes": 40})
    for field, most in (("memory_limit_MB", 172), ("run_timeout", 5)):
        fields = {"run_timeout": 1, field: most}
        assert server.post("pass", **fields).ok
        refusal = server.post("pass", **fields | {field: most + 1})
        assert refusal.status_code == 400 and field in refusal.json()["message"]
    probes = {
        "b'x' * ({} << 20)": (100, 250),
        "open('a', 'wb').write(bytes({} << 20))": (2, 5),
        "import os; [os.spawnlp(1, 'sleep', 'sleep', '9') for _ in range({})]": (5, 45),
    }
    for code, sizes in probes.items():
        statuses = [server.post(code.format(n), run_timeout=5).json()["status"] for n in sizes]
        assert statuses == ["Success", "Failed"], code


# Tenants.


def test_a_tenant_sees_and_ends_only_its_own(start):
    server = start(tenants=TENANTS)
    with Sandbox(server.remote(A)) as box:
        for token, count in ((B, 0), (A, 1), (server.token, 1)):
            assert len(server.remote(token).live_sandboxes()) == count
            assert server.metric("codeact_sandboxes", token) == count
        assert not server.remote(B).kill(box.id) and box.run("1").value == 1
        assert server.remote(A).kill(box.id) and box.run("1").status == "crashed"


def test_each_tenant_has_its_own_ceiling_and_quota(start):
    own = {"token": A, "max_sandboxes": 1, "max_queue": 0, "policy": {"memory": "600m"}}
    server = start(tenants={**TENANTS, "a": own})
    assert [server.post("", token, memory_limit_MB=900).ok for token in (A, B)] == [False, True]
    with Sandbox(server.remote(A)), Sandbox(server.remote(B)):
        assert [server.post("", token).status_code for token in (A, B)] == [504, 200]


def test_a_tenant_that_takes_every_turn_starves_only_itself(start):
    server = start(tenants=TENANTS, concurrency=2, max_wait=1)
    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(server.post, "import time; time.sleep(20)", A, run_timeout=30)
        assert eventually(lambda: len(server.leases) == 2)
        assert [server.post("", token).status_code for token in (B, A)] == [200, 504]
        server.server.stop()


def test_a_tenant_cannot_take_anothers_id(start):
    server = start(tenants=TENANTS)
    with Sandbox(server.remote(A)) as box:
        for token, count in ((B, 1), (A, 2)):
            with dial(server, token=token) as client:
                ask_for_guest(client, identity={"id": box.id, "labels": {}})
                assert [lease.id for lease in server.leases].count(box.id) == count
                client.send(json.dumps({"kind": "identify", "id": "0" * 16, "labels": {}}))
                assert "a second id" in next_of(client, "ended")["reason"]


def test_many_busy_sandboxes_take_only_their_tenants_share_of_the_processors(start):
    if quickest_linux().name != "bubblewrap":
        pytest.skip("only bubblewrap shares them by tenant")
    server = start(tenants=TENANTS)
    # All on one processor, so that other work on the machine counts little.
    burn = "import os, time; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
    burn += "while time.time() < begin: time.sleep(0.01)\nbefore = time.process_time()\n"
    burn += "while time.time() < begin + 1: pass\ntime.process_time() - before"
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(7) as threads:
        boxes = [stack.enter_context(Sandbox(server.remote(token))) for token in [B] + [A] * 6]
        begin = time.time() + 0.5
        steps = threads.map(lambda box: box.run(burn, {"begin": begin}).value, boxes)
        alone, *of_many = steps
    assert alone > sum(of_many) / 2  # Shared by sandbox, it would get a sixth of that sum.


# The machine.


def on_small_machine(start, resource, total, **settings):
    """The guests are real, and so is what they use. Only the machine's size is made up."""
    servers = []

    def gauges():
        used = [lease.measure() for server in servers for lease in server.leases]
        return {resource: [Gauge(total - sum(getattr(one, resource) for one in used), total)]}

    servers.append(start(gauges=gauges, **settings))
    return servers[0]


GROW = {
    "memory": ("held = b'x' * ({} << 20)", MIB),
    "processes": ("import subprocess; [subprocess.Popen(['sleep', '60']) for _ in range({})]", 1),
}
ROOMY = Policy(processes=400, checkpoints=False)


@pytest.mark.parametrize("resource", GROW)
def test_the_largest_guest_is_ended_before_the_machine_is_full(start, resource):
    code, unit = GROW[resource]
    for total, is_kept in ((250 * unit, False), (1000 * unit, True)):
        server = on_small_machine(start, resource, total, headroom=0.3)
        with Sandbox(server.remote()) as small, Sandbox(server.remote(), policy=ROOMY) as large:
            result = large.run(
                f"{code.format(220)}\nimport time; time.sleep({0.5 if is_kept else 20})"
            )
            assert is_kept == (result.status == "ok")
            assert is_kept or f"short of {resource}" in result.error.message
            assert small.run("1").value == 1


def test_none_is_admitted_into_the_headroom_and_none_keeps_a_tenant_out(start):
    server = on_small_machine(start, "memory", 400 * MIB, headroom=0.4, max_wait=4, tenants=TENANTS)
    with Sandbox(server.remote(A), policy=ROOMY) as greedy:
        Sandbox(server.remote(A)).start().close()
        greedy.run(GROW["memory"][0].format(240))
        assert eventually(lambda: server.metric("codeact_spare", resource="memory") < 0)
        with pytest.raises(ExecutorError, match="short of memory"):
            Sandbox(server.remote(A)).start()
        assert greedy.run("len(held)").status == "ok"
        with Sandbox(server.remote(B)):
            assert "short of memory" in greedy.run("len(held)").error.message


def test_descriptors_are_counted_for_real():
    limited = ["prlimit", "--nofile=128:128"]
    options = {"executor": quickest_linux().name, "settings": "max_wait = 0.5"}
    with Served(before=limited, **options) as served, contextlib.ExitStack() as stack:
        remote = served.remote()
        boxes = []
        with pytest.raises(ExecutorError, match="limit on open files"):
            for _ in range(40):
                boxes.append(stack.enter_context(Sandbox(remote)))
        assert len(boxes) > 8 and all(box.run("1").value for box in boxes)
        boxes[0].close()
        boxes[1].close()
        assert stack.enter_context(Sandbox(remote)).run("1").value == 1


# Bodies, connections and slow clients.


def head(server, *more, line="POST /run_code"):
    lines = [f"{line} HTTP/1.1", "Host: a", f"Authorization: Bearer {server.token}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def test_a_body_is_bounded(start):
    server = start(max_body=2000)
    assert server.post("#" * 1900).ok
    assert "max_body" in server.post("#" * 2000).json()["message"]
    endless = (b"#" * 1000 for _ in range(50))
    url = f"{server.url}/run_code"
    assert requests.post(url, data=endless, headers=server.headers()).status_code == 413
    with connect(server.port) as client:
        client.sendall(head(server, f"Content-Length: {1 << 40}"))
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_a_tenants_waiting_bodies_are_bounded(start):
    server = start(max_body=2000, tenants=TENANTS)
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connect(server.port)).sendall(head(server, "Content-Length: 2000"))
        assert eventually(lambda: server.post("").status_code == 504)
        assert server.post("", B).ok
    assert eventually(lambda: server.post("").ok)


def test_a_slow_client_is_dropped(start):
    for timeout, is_dropped in ((0.2, True), (30, False)):
        server = start(client_timeout=timeout)
        starts = [b"", b"POST /run_co", head(server, "Content-Length: 9") + b"{"]
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(connect(server.port)) for _ in starts]
            for client, sent in zip(clients, starts, strict=True):
                client.sendall(sent)
            within = 10 if is_dropped else 0.4
            assert [is_closed(client, within) for client in clients] == [is_dropped] * 3


def test_a_client_that_does_not_read_loses_its_turn(start):
    body = json.dumps({"code": "print('x' * 15_000_000)", "language": "python"}).encode()
    server = start(client_timeout=0.5, concurrency=1)
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", server.port))
        client.sendall(head(server, f"Content-Length: {len(body)}") + body)
        assert client.recv(12) == b"HTTP/1.1 200" and server.leases
        assert server.post("").ok


def test_a_strangers_connections_lock_nobody_out(start):
    server = start()
    server.server._listener._max_idle = 20
    with Sandbox(server.remote()) as box, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server.port)) for _ in range(60)]
        assert server.post("").ok and box.run("1").value == 1
        assert is_closed(idle[0], 10) and not is_closed(idle[-1], 0.2)


MISDEEDS = {
    "a malformed message": lambda client: client.send(b"\xff\xff"),
    "an unexpected message": lambda client: client.send('{"kind": "list"}'),
    "credit for more": lambda client: client.send('{"kind": "credit", "size": 99999999}'),
    "an oversized message": lambda client: client.send(" " * MIB),
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_client_that_breaks_the_protocol_loses_its_guest(start, misdeed):
    server = start()
    with dial(server) as client, Sandbox(server.remote()) as honest:
        name = ask_for_guest(client)["name"]
        MISDEEDS[misdeed](client)
        assert misdeed in next_of(client, "ended")["reason"]
        assert eventually(lambda: not exists(name)) and honest.run("1").value == 1


def test_answers_to_pings_do_not_pile_up(start, monkeypatch):
    ping = b"\x89\xfd" + bytes(4 + 125)
    server = start()
    for most, is_dropped in ((MIB // 8, True), (64 * MIB, False)):
        monkeypatch.setattr(connections, "_MOST_UNSENT", most)
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", server.port))
            upgrade = ["Upgrade: websocket", "Connection: upgrade", "Sec-WebSocket-Version: 13"]
            upgrade += [f"Sec-WebSocket-Key: {'A' * 22}==", f"{VERSION_HEADER}: {OWN_VERSION}"]
            client.sendall(head(server, *upgrade, line=f"GET {GUEST_PATH}"))
            assert client.recv(12) == b"HTTP/1.1 101"
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
            with pytest.raises(ConnectionError) if is_dropped else contextlib.nullcontext():
                client.sendall(ping * 100_000)


def test_the_server_holds_no_more_than_a_window_for_a_guest_that_does_not_read(start, monkeypatch):
    if quickest_linux().name != "bubblewrap":
        pytest.skip("it freezes a process of bubblewrap's")
    server = start()
    for window, reason in ((flow.WINDOW, "more than its window"), (20 * MIB, "was closed")):
        monkeypatch.setattr(flow, "WINDOW", window)
        with dial(server) as client:
            bubblewrap.supervisor_of(ask_for_guest(client)["name"]).suspend()
            with contextlib.suppress(ConnectionClosed):
                for _ in range(12):
                    send(client, chunk=wire.Chunk(data=bytes(MIB)))
                time.sleep(0.2)
                client.send('{"kind": "end"}')
            assert reason in next_of(client, "ended")["reason"]
