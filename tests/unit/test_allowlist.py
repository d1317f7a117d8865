"""The pure rules. Nothing here opens a socket or asks a resolver."""

import contextlib
import ipaddress
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact import Policy, PolicyError
from codeact_harness.policy.addresses import Target, is_public, parse_host, parse_target
from codeact_harness.policy.allowlist import Allowlist, Refusal, parse_entry
from codeact_harness.policy.policy import narrowed

PRIVATE_V4 = st.one_of(
    st.ip_addresses(network=block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/4", "240.0.0.0/4"),
    )
)
PRIVATE_V6 = st.one_of(
    st.ip_addresses(network=block) for block in ("::/127", "fc00::/7", "fe80::/10", "ff00::/8")
)
WIDE_OPEN = Allowlist(["0.0.0.0/0", "::/0", "*.example.com"])


def verdict(entries, authority, resolves_to=()):
    allowlist, target = (
        entries if isinstance(entries, Allowlist) else Allowlist(entries),
        parse_target(authority, 443),
    )
    addresses = [ip_address(text) for text in resolves_to] or [target.host]
    try:
        allowlist.check_target(target)
        return [str(address) for address in allowlist.check_addresses(target, addresses)]
    except Refusal as refusal:
        return refusal.reason


def spellings(address):
    number, (a, b, c, d) = int(address), address.packed
    return [
        *(str(number), hex(number), f"0{number:o}", f"{a}.{number & 0xFFFFFF}"),
        *(f"0{a:o}.0x{b:X}.{c}.{d}", f"{address}.", f"[::ffff:{address}]"),
        str(address).translate({ord("0") + digit: 0xFF10 + digit for digit in range(10)}),
    ]


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        (" API.Example.COM. ", "api.example.com"),
        ("*.Example.com:8443", "*.example.com:8443"),
        ("HTTPS://example.com/", "example.com:443"),
        ("http://example.com:8080", "example.com:8080"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("faß.de", "xn--fa-hia.de"),
        ("my_service", "my_service"),
        ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
        ("10.1.2.3/32", "10.1.2.3"),
        ("FD00::/8", "fd00::/8"),
        ("[fd00::/8]:81", "[fd00::/8]:81"),
        ("[::1]:8123", "[::1]:8123"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_entries_as_people_write_them(written, normal):
    assert Policy(allow_hosts=[written]).allow_hosts == (normal,)
    assert str(parse_entry(normal)) == normal


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("example.com/v1", "has a path"),
        ("https://example.com/?key=hunter2", "has a path"),
        ("https://10.0.0.0/8", "has a path"),
        ("https://me:hunter2@example.com", "user name"),
        ("ftp://example.com", "only http and https"),
        ("*", "wildcard"),
        ("*example.com", "wildcard"),
        (".example.com", "wildcard"),
        ("10.0.*", "wildcard"),
        ("a.com, b.com", "entry of its own"),
        ("10.0.0.5/8", "write 10.0.0.0/8"),
        ("127.1", "if you mean 127.0.0.1"),
        ("010.0.0.1", "if you mean 8.0.0.1"),
        ("1.2.3.4.5", "not a valid IPv4"),
        ("fe80::1%eth0", "not a valid IPv6"),
        ("example.com:0", "from 1 to 65535"),
        ("example.com:http", "from 1 to 65535"),
        ("", "not a valid host"),
    ],
)
def test_an_ambiguous_entry_is_refused_with_the_reason(written, reason):
    with pytest.raises(PolicyError, match=reason) as raised:
        Policy(allow_hosts=[written])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("entries", "authority", "resolves_to", "expected"),
    [
        (["example.com"], "EXAMPLE.com.", ["8.8.8.8"], ["8.8.8.8"]),
        (["example.com"], "example.com:80", ["8.8.8.8"], ["8.8.8.8"]),
        (["example.com"], "example.com:22", ["8.8.8.8"], "not_listed"),
        (["example.com:22"], "example.com", ["8.8.8.8"], "not_listed"),
        (["example.com"], "a.example.com", ["8.8.8.8"], "not_listed"),
        (["example.com"], "8.8.8.8", [], "not_listed"),
        (["*.example.com"], "a.b.example.com", ["8.8.8.8"], ["8.8.8.8"]),
        (["*.example.com"], "example.com", ["8.8.8.8"], "not_listed"),
        (["*.example.com"], "badexample.com", ["8.8.8.8"], "not_listed"),
        (["8.8.8.0/24"], "dns.example", ["8.8.8.8"], "not_listed"),
        (["example.com"], "example.com", ["8.8.8.8", "10.0.0.1"], "not_public"),
        (["example.com", "10.0.0.0/8"], "example.com", ["10.0.0.1"], ["10.0.0.1"]),
        (["example.com", "127.0.0.1:8123"], "example.com", ["127.0.0.1"], "not_public"),
        (["localhost:81", "127.0.0.1:81"], "localhost:81", ["::1", "127.0.0.1"], ["127.0.0.1"]),
        (["0.0.0.0/0"], "8.8.8.8", [], ["8.8.8.8"]),
        (["example.com"], "example.com", ["64:ff9b::808:808"], ["64:ff9b::808:808"]),
    ],
)
def test_verdicts(entries, authority, resolves_to, expected):
    assert verdict(entries, authority, resolves_to) == expected


@given(PRIVATE_V4)
def test_no_spelling_of_a_private_address_passes_unless_it_is_listed(address):
    for spelling in spellings(address):
        assert verdict(WIDE_OPEN, spelling) == "not_listed"
        assert verdict([str(address)], spelling) == [str(address)]


@given(PRIVATE_V4, st.sampled_from(["::ffff:0:0", "::", "64:ff9b::", "2001::"]))
def test_wrapping_a_private_address_in_ipv6_does_not_make_it_public(address, prefix):
    assert not is_public(IPv6Address(prefix) + int(address))
    assert not is_public(IPv6Address("2002::") + (int(address) << 80))


@given(PRIVATE_V4 | PRIVATE_V6)
def test_a_name_cannot_lead_to_a_private_address_unless_that_is_listed(address):
    assert verdict(WIDE_OPEN, "a.example.com", [address]) == "not_public"
    assert verdict(["a.example.com", str(address)], "a.example.com", [address]) == [str(address)]


@given(st.ip_addresses())
def test_nothing_is_public_that_the_standard_library_calls_private(address):
    if is_public(address) and address not in ipaddress.ip_network("64:ff9b::/96"):
        plain = getattr(address, "ipv4_mapped", None) or address
        assert plain.is_global and not plain.is_multicast


@given(st.text() | st.text("0123456789abx.:[]/*%-"))
def test_parsing_raises_only_value_error_and_is_stable(text):
    with contextlib.suppress(ValueError):
        entry = parse_entry(text)
        assert str(parse_entry(str(entry))) == str(entry)
    with contextlib.suppress(ValueError):
        host = parse_host(text)
        assert isinstance(host, IPv4Address | IPv6Address) or host.isascii()
        assert parse_target(str(Target(host, 80)), 1) == Target(host, 80)


@pytest.mark.parametrize(
    ("allowed", "within", "beyond"),
    [
        ("example.com", ["example.com", "EXAMPLE.com:443"], ["example.com:22", "*.example.com"]),
        ("example.com:443", ["example.com:443"], ["example.com", "a.example.com:443"]),
        ("*.example.com", ["a.example.com", "*.a.example.com"], ["example.com", "badexample.com"]),
        ("10.0.0.0/16", ["10.0.1.0/24", "10.0.0.1"], ["10.0.0.0/8", "10.1.0.1", "example.com"]),
        ("0.0.0.0/0", ["8.8.8.0/24"], ["10.0.0.0/8", "127.0.0.1", "169.254.169.254", "::/0"]),
    ],
)
def test_a_policy_can_be_narrowed_and_never_widened(allowed, within, beyond):
    policy = Policy(allow_hosts=[allowed])
    assert len(narrowed(policy, within)["allow_hosts"]) == len(within)
    for host in beyond:
        with pytest.raises(ValueError, match="is not within"):
            narrowed(policy, [host])


def test_a_narrowed_policy_keeps_only_the_credentials_of_its_hosts():
    credentials = {name: {"X-Key": "secret-value"} for name in ("a.example.com", "b.example.com")}
    policy = Policy(allow_hosts=["*.example.com"], credentials=credentials)
    assert len(narrowed(policy, ["*.example.com"])["credentials"]) == 2
    (kept,) = narrowed(policy, ["a.example.com"])["credentials"]
    assert kept.startswith("a.example.com")
