"""One spelling for each host, and which addresses are public. No I/O."""

import contextlib
import ipaddress
import re
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Host = str | Address

# Our own table, since `ipaddress.is_global` differs between Python releases and admits multicast.
_NOT_PUBLIC = [
    ipaddress.ip_network(block)
    for block in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16"),  # this host, loopback, link-local
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # private, CGNAT
        *("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15"),  # protocols, relays, benchmarks
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # documentation
        "224.0.0.0/3",  # multicast, reserved, broadcast
        "168.63.129.16/32",  # Azure's host agent
        *("::/3", "4000::/2", "8000::/1"),  # all of IPv6 but global unicast
        *("2001::/23", "2002::/16"),  # Teredo and 6to4, which wrap IPv4
        *("2001:db8::/32", "3fff::/20"),  # documentation
    )
]
_NAT64 = IPv6Network("64:ff9b::/96")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(
    r"(?:\[(?P<v6>[^\]]*:[^\]]*)\]|(?P<host>[^:\[\]]*))(?::(?P<port>[0-9]{1,5}))?"
)


@dataclass(frozen=True)
class Target:
    host: Host
    port: int

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


def bracketed(host: Host | Network) -> str:
    return f"[{host}]" if isinstance(host, IPv6Address | IPv6Network) else str(host)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(int(address) & 0xFFFFFFFF)
    return not any(address in block for block in _NOT_PUBLIC)


def is_wholly_private(network: Network) -> bool:
    ends = network.network_address, network.broadcast_address
    return any(all(end in block for end in ends) for block in _NOT_PUBLIC)


def parse_host(text: str) -> Host:
    """Return an address, or a lower-case ASCII name that no resolver can take for one."""
    if len(text) > 255:
        raise ValueError("the name is too long")
    if ":" in text:
        if "%" not in text:
            with contextlib.suppress(ValueError):
                address = IPv6Address(text)
                return address.ipv4_mapped or address
        raise ValueError("it is not a valid IPv6 address")
    name = (text.lower() if text.isascii() else _to_ascii(text)).removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it is not a valid host name")
    if not _NUMBER.fullmatch(labels[-1]):
        return name
    try:
        return IPv4Address(socket.inet_aton(name))  # as the resolver reads 127.1 or 0x7f000001
    except OSError:
        raise ValueError("it is not a valid IPv4 address") from None


def split_authority(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[v6]:port`."""
    match = _AUTHORITY.fullmatch(text)
    if match is None or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise ValueError("write host, host:port or [IPv6]:port, with a port from 1 to 65535")
    return match["v6"] or match["host"], int(match["port"]) if match["port"] else None


def parse_target(authority: str, default_port: int) -> Target:
    host, port = split_authority(authority)
    return Target(parse_host(host), port or default_port)


def _to_ascii(name: str) -> str:
    import idna

    try:
        return idna.encode(name, uts46=True).decode()
    except UnicodeError:
        raise ValueError("it is not a valid international name") from None
