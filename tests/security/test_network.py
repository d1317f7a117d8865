"""Nothing but the allowlist. Every server here was started by the test, on loopback."""

import os
import threading

import pytest
import trustme

from tests.support.waiting import eventually
from tests.support.web import FETCH, fetch
from tests.support.wheels import index

RAW = """
import http.client, os, socket, ssl
def proxy():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
def ask(connection, request):
    connection.sendall(request.encode())
    reply = http.client.HTTPResponse(connection, method=request.split()[0])
    reply.begin()
    return reply.status, b"" if request.startswith("CONNECT") else reply.read()
def tunnel(target):
    connection = proxy()
    assert ask(connection, f"CONNECT {target} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")[0] == 200
    return connection
"""


@pytest.mark.parametrize("tls", [False, True])
def test_only_the_listed_port_is_reached(sandbox, serve, ca, tls):
    listed, other = serve(ca=tls and ca), serve(ca=tls and ca)
    box = sandbox(allow_hosts=[listed.address])
    assert fetch(box, listed.url) == b"hello"
    result = box.run(f"fetch({other.url!r})")
    assert f"{other.address} is not in the sandbox's allow_hosts" in result.value
    assert other.address in result.notes[0] and "will not help" in result.notes[0]
    assert other.requests == []
    assert fetch(sandbox(allow_hosts=[other.address]), other.url) == b"hello"


@pytest.mark.container
@pytest.mark.parametrize("library", ["requests", "httpx"])
@pytest.mark.parametrize("tls", [False, True])
def test_unmodified_clients(sandbox, serve, ca, library, tls):
    listed, other = (
        serve(lambda request: (200, {}, request.body[::-1]), tls and ca),
        serve(ca=tls and ca),
    )
    box = sandbox(allow_hosts=[listed.address])
    box.run(f"import {library} as client")
    assert box.run(f"client.post({listed.url!r}, json=[1]).text").value == "]1["
    error = box.run(f"client.get({other.url!r}).raise_for_status()").error
    assert f"{other.address} is not in" in error.message


@pytest.mark.container
@pytest.mark.parametrize("tls", [False, True])
def test_pip_installs_from_a_listed_index(sandbox, serve, ca, tls):
    site = serve(index("inhouse"), tls and ca)
    url = site.url.replace("127.0.0.1", "api.test") if tls else site.url
    install = f"import os; os.system('pip install -q --retries 0 -i {url}/simple inhouse')"
    assert sandbox(allow_hosts=["other.test"]).run(install).value != 0
    box = sandbox(allow_hosts=[site.address, f"api.test:{site.port}"])
    assert box.run(install).value == 0
    assert box.run("import inhouse; inhouse.VALUE").value == 7


def test_large_bodies_arrive_whole(sandbox, serve, ca):
    sites = [serve(lambda request: (200, {}, request.body), tls) for tls in (None, ca)]
    box, data = sandbox(allow_hosts=[site.address for site in sites]), os.urandom(9_000_000)
    assert all(fetch(box, site.url, data) == data for site in sites)


def test_a_name_needs_its_private_address_listed_too(sandbox, serve):
    site = serve()
    name, url = f"api.test:{site.port}", f"http://API.test.:{site.port}/"
    assert "resolves to an address that is not public" in fetch(sandbox(allow_hosts=[name]), url)
    assert fetch(sandbox(allow_hosts=[name, site.address]), url) == b"hello"


def test_an_unlisted_name_is_never_looked_up(sandbox, serve, dns):
    box = sandbox(allow_hosts=["*.api.test"])
    assert "not in the sandbox's allow_hosts" in fetch(box, "http://secret.other.test/")
    assert "does not resolve" in fetch(box, "http://secret.api.test/")
    assert dns.asked == ["secret.api.test"]


def test_the_checked_address_is_dialled_and_the_name_is_judged_anew(sandbox, serve, dns):
    site = serve()
    box, url = (
        sandbox(allow_hosts=[f"api.test:{site.port}", site.address]),
        f"http://api.test:{site.port}",
    )
    assert fetch(box, url) == b"hello"
    assert dns.asked == ["api.test"]
    dns.answers["api.test"] = "127.0.0.2"
    assert "not public" in fetch(box, url)


def test_a_redirect_is_judged_anew(sandbox, serve):
    other = serve()
    first = serve(lambda request: (302, {"Location": other.url}, b""))
    assert other.address in fetch(sandbox(allow_hosts=[first.address]), first.url)
    assert other.requests == []
    assert fetch(sandbox(allow_hosts=[first.address, other.address]), first.url) == b"hello"


@pytest.mark.container
def test_each_request_on_one_connection_is_judged(sandbox, serve):
    first, second, unlisted = serve(), serve(), serve()
    box = sandbox(allow_hosts=[first.address, second.address])
    requests = [
        f"GET {s.url}/ HTTP/1.1\r\nHost: other.test\r\n\r\n" for s in (first, second, unlisted)
    ]
    code = f"{RAW}\nconnection = proxy()\n[ask(connection, r)[0] for r in requests]"
    assert box.run(code, {"requests": requests}).value == [200, 200, 403]
    assert [len(site.requests) for site in (first, second, unlisted)] == [1, 1, 0]
    assert first.requests[0].headers.get_all("Host") == [first.address]


@pytest.mark.container
@pytest.mark.parametrize(
    "request_text",
    [
        "GET / HTTP/1.1\r\nHost: {0}\r\n\r\n",
        "GET ftp://{0}/ HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET http://x@{0}/ HTTP/1.1\r\nHost: x\r\n\r\n",
        "POST http://{0}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "NONSENSE \0\r\n\r\n",
    ],
)
def test_a_malformed_request_reaches_nobody(sandbox, serve, request_text):
    site = serve()
    box = sandbox(allow_hosts=[site.address])
    assert (
        box.run(f"{RAW}\nask(proxy(), r)[0]", {"r": request_text.format(site.address)}).value == 400
    )
    assert site.requests == []
    assert fetch(box, site.url) == b"hello"


@pytest.mark.container
def test_the_tls_server_name_must_agree(sandbox, serve, ca):
    site = serve(ca=ca)
    target = f"api.test:{site.port}"
    box = sandbox(allow_hosts=[target, site.address])
    box.run(f"{RAW}\ncontext = ssl.create_default_context(); context.check_hostname = False")
    greet = f"context.wrap_socket(tunnel({target!r}), server_hostname=name).version()"
    for name in ("other.test", None):
        result = box.run(greet, {"name": name})
        assert result.error and "TLS server name" in result.notes[0]
    assert box.run(greet, {"name": "API.test"}).value.startswith("TLS")


@pytest.mark.container
def test_a_tunnel_carries_only_tls(sandbox, serve):
    site = serve()
    box = sandbox(allow_hosts=[site.address])
    result = box.run(f"{RAW}\nask(tunnel({site.address!r}), 'GET / HTTP/1.0\\r\\n\\r\\n')")
    assert "only TLS" in result.notes[0] and site.requests == []
    assert fetch(box, site.url) == b"hello"


@pytest.mark.container
def test_going_around_the_proxy_leads_nowhere(sandbox, serve):
    site = serve()
    box = sandbox(allow_hosts=[site.address])
    direct = box.run(f"import socket; socket.create_connection(('127.0.0.1', {site.port}))")
    assert direct.error.type == "ConnectionRefusedError"
    assert fetch(box, site.url) == b"hello"


def test_an_untrusted_server_is_an_error(sandbox, serve, ca):
    trusted, untrusted = serve(ca=ca), serve(ca=trustme.CA())
    box = sandbox(allow_hosts=[trusted.address, untrusted.address])
    assert "certificate" in fetch(box, untrusted.url)
    assert fetch(box, trusted.url) == b"hello"


@pytest.mark.parametrize("tls", [False, True])
def test_traffic_is_capped(sandbox, serve, ca, tls):
    site = serve(lambda request: (200, {}, bytes(600_000)), tls and ca)
    twice = f"{FETCH}\nfor _ in range(2): size = len(fetch({site.url!r}))\nsize"
    box = sandbox(allow_hosts=[site.address], max_traffic="1m")
    assert len(fetch(box, site.url)) == 600_000
    result = box.run(twice)
    assert result.value != 600_000 and "max_traffic" in result.notes[0]
    assert "max_traffic" in fetch(box, site.url)
    assert sandbox(allow_hosts=[site.address], max_traffic="2m").run(twice).value == 600_000


@pytest.mark.container
def test_connections_are_capped(sandbox, serve):
    site = serve()
    box = sandbox(allow_hosts=[site.address], max_connections=3)
    box.run(f"{RAW}\nheld = [proxy() for _ in range(2)]")
    assert fetch(box, site.url) == b"hello"
    box.run("held += [proxy() for _ in range(3)]")
    assert "max_connections" in fetch(box, site.url)
    assert (
        box.run("held += [proxy() for _ in range(100)]\nfor c in held: c.close()").state == "kept"
    )
    assert eventually(lambda: fetch(box, site.url) == b"hello")


def test_a_server_that_stalls_costs_one_step_and_no_thread(sandbox, serve):
    release = threading.Event()
    site = serve(
        lambda request: (200, {}, b"late" if request.path == "/" or release.wait(30) else b"")
    )
    box = sandbox(allow_hosts=[site.address], timeout=2)
    result = box.run(f"{FETCH}\nfetch('{site.url}/stall')")
    assert (result.status, result.state) == ("timeout", "kept")
    assert fetch(box, site.url) == b"late"
    box.close()
    assert eventually(lambda: "codeact-proxy" not in {t.name for t in threading.enumerate()})
    release.set()


@pytest.mark.parametrize("tls", [False, True])
def test_a_companys_proxy_is_used_on_the_host(sandbox, serve, ca, monkeypatch, tls):
    site, company = (
        serve(ca=ca, names=["outside.test"]),
        serve(lambda seen: (200, {}, seen.headers["Proxy-Authorization"].encode())),
    )
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:hunter2@{company.address}")
    target, local = f"outside.test:{site.port}", serve()
    box = sandbox(allow_hosts=[target, local.address])

    assert fetch(box, f"{'https' if tls else 'http'}://{target}/x") == (
        b"hello" if tls else b"*" * 22
    )
    assert "not in the sandbox's" in fetch(box, "http://elsewhere.test/")
    assert fetch(box, local.url) == b"hello"
    (seen,) = company.requests
    assert seen.path == (target if tls else f"http://{target}/x")
    assert seen.headers["Proxy-Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "Proxy-Authorization" not in local.requests[0].headers
    assert "hunter2" not in box.run("import os; str(os.environ)").value
