"""The guest uses a credential and never holds it."""

import gzip
import logging
import secrets

import pytest
import trustme

from codeact_harness.diagnostics.verify.access import finds
from tests.support.web import fetch


@pytest.fixture
def token():
    return secrets.token_hex(16)


@pytest.fixture
def trusted_with(sandbox, token):
    def make(site, *others, **options):
        name = f"api.test:{site.port}"
        return sandbox(
            allow_hosts=[name, site.address, *others],
            credentials={name: {"Authorization": f"Bearer {token}"}},
            **options,
        )

    return make


def named(site):
    return site.url.replace("127.0.0.1", "api.test")


@pytest.mark.parametrize("tls", [True, False], ids=["https", "http on loopback"])
def test_the_header_is_added_for_that_host_alone(trusted_with, serve, ca, token, tls):
    site = serve(ca=tls and ca)
    box = trusted_with(site)
    assert fetch(box, named(site), Authorization="mine") == b"hello"
    assert fetch(box, site.url, Authorization="mine") == b"hello"
    sent = [request.headers.get_all("Authorization") for request in site.requests]
    assert sent == [[f"Bearer {token}"], ["mine"]]
    assert finds(box, token) is False


@pytest.mark.container
def test_a_plain_requests_get_is_authenticated(trusted_with, serve, ca, token):
    site = serve(ca=ca)
    code = """
import httpx, requests
kept_alive = requests.Session()
[client.get(url).text for client in (requests, httpx, kept_alive, kept_alive)]
"""
    assert trusted_with(site).run(code, {"url": named(site)}).value == ["hello"] * 4
    assert [request.headers["Authorization"] for request in site.requests] == [
        f"Bearer {token}"
    ] * 4


@pytest.mark.container
def test_tls_is_ended_only_for_hosts_with_credentials(trusted_with, serve, ca):
    site = serve(ca=ca)
    code = """
import httpx
def issuer(url):
    with httpx.stream("GET", url) as reply:
        tls = reply.extensions["network_stream"].get_extra_info("ssl_object")
        return str(tls.getpeercert()["issuer"])
["codeact" in issuer(url) for url in urls]
"""
    assert trusted_with(site).run(code, {"urls": [named(site), site.url]}).value == [True, False]


def test_they_do_not_follow_a_redirect_to_another_host(trusted_with, serve, ca):
    other = serve(ca=ca)
    hops = {"/": "/same-host", "/same-host": other.url}
    site = serve(lambda request: (302, {"Location": hops[request.path]}, b""), ca)
    assert fetch(trusted_with(site, other.address), named(site)) == b"hello"
    assert ["Authorization" in r.headers for r in site.requests + other.requests] == [
        True,
        True,
        False,
    ]


@pytest.mark.container
def test_another_host_header_gets_nothing(trusted_with, serve, ca):
    site = serve(ca=ca)
    box = trusted_with(site, f"other.test:{site.port}")
    assert "cannot be used for other.test" in fetch(
        box, named(site), Host=f"other.test:{site.port}"
    )
    assert site.requests == []
    assert fetch(box, named(site), Host=f"api.test:{site.port}") == b"hello"


def test_they_never_go_over_plain_http_beyond_loopback(sandbox, serve, ca, token, monkeypatch):
    company, site = serve(), serve(ca=ca, names=["outside.test"])
    monkeypatch.setenv("all_proxy", company.url)
    target = f"outside.test:{site.port}"
    box = sandbox(allow_hosts=[target], credentials={"outside.test": {"X-Key": token}})
    assert fetch(box, f"https://{target}/") == b"hello"
    assert "not https" in box.run(f"fetch('http://{target}/')").notes[0]
    assert site.requests[0].headers["X-Key"] == token
    assert ["X-Key" in request.headers for request in company.requests] == [False, False]


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_the_real_server_is_verified_first(trusted_with, serve, ca, fault):
    site = serve(ca=trustme.CA()) if fault == "authority" else serve(ca=ca, names=["other.test"])
    assert "is not trusted" in fetch(trusted_with(site), named(site))
    assert site.requests == []


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_an_echo_is_masked(trusted_with, serve, ca, token, encoding):
    def echo(request):
        body = f"{'.' * 16_370}{token} and {token}".encode()
        headers = {"X-Echo": token, "Content-Encoding": encoding}
        return 200, headers, gzip.compress(body) if encoding == "gzip" else body

    site = serve(echo, ca)
    box = trusted_with(site)
    assert fetch(box, named(site)).endswith(b"." + b"*" * 32 + b" and " + b"*" * 32)
    header = "urllib.request.urlopen(url).headers['X-Echo']"
    assert box.run(header, {"url": named(site)}).value == "*" * 32
    assert (
        box.run(header, {"url": site.url}).value == token
    )  # a host without credentials is not read


def test_a_reply_that_cannot_be_checked_is_withheld(trusted_with, serve, ca):
    site = serve(lambda request: (200, {"Content-Encoding": "br"}, b"opaque"), ca)
    box = trusted_with(site)
    assert "cannot be checked" in fetch(box, named(site))
    assert fetch(box, site.url) == b"opaque"


def test_they_reach_no_log(trusted_with, serve, ca, token, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    site, log = serve(ca=ca), tmp_path / "audit.jsonl"
    box = trusted_with(site, audit=log)
    fetch(box, named(site))
    box.run(f"pasted_by_mistake = {token!r}")
    for text in (log.read_text(), caplog.text):
        assert '"credentials": true' in text and "pasted_by_mistake" in text and token not in text
