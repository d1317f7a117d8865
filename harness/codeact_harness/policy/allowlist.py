"""The entries of `Policy.allow_hosts`, and the verdict on a target. No I/O."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from codeact_harness.policy.addresses import (
    Address,
    Host,
    Network,
    Target,
    bracketed,
    is_public,
    is_wholly_private,
    parse_host,
    split_authority,
)

PORTS = {"http": 80, "https": 443}

_OWN_SERVER = (
    ". Through the proxy that is the host's address. For a server of your own in the sandbox, "
    'bypass it: proxies={"http": ""} in requests, or curl --noproxy "*"'
)


class Refusal(Exception):
    """A request that is not let through. `reason` is for programs, the message for people."""

    def __init__(self, reason: str, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status


@dataclass(frozen=True)
class Entry:
    """One host pattern. Without a port, it covers those of HTTP and HTTPS."""

    hosts: str | Network
    """A name, `*.suffix`, or a block, which may hold one address."""
    port: int | None

    def covers(self, target: Target) -> bool:
        ports = (self.port,) if self.port else PORTS.values()
        return target.port in ports and self.covers_host(target.host)

    def covers_host(self, host: Host) -> bool:
        if isinstance(self.hosts, str):
            wildcard = self.hosts.startswith("*")
            return isinstance(host, str) and (
                host.endswith(self.hosts[1:]) if wildcard else host == self.hosts
            )
        # A block that reaches into public space, such as 0.0.0.0/0, opens nothing private.
        return (
            not isinstance(host, str)
            and host in self.hosts
            and (is_public(host) or is_wholly_private(self.hosts))
        )

    def includes(self, other: "Entry") -> bool:
        """Whether it covers all that `other` does."""
        ports = {self.port} if self.port else set(PORTS.values())
        if not ({other.port} if other.port else set(PORTS.values())) <= ports:
            return False
        if isinstance(other.hosts, str):
            return self.covers_host(other.hosts)  # A wildcard matches one below it as a name.
        block = self.hosts
        if isinstance(block, str) or block.version != other.hosts.version:
            return False
        is_inside = other.hosts[0] in block and other.hosts[-1] in block
        is_public_only = not is_wholly_private(other.hosts) or self.covers_host(other.hosts[0])
        return is_inside and is_public_only

    @property
    def single_host(self) -> Host | None:
        if isinstance(self.hosts, str):
            return None if self.hosts.startswith("*") else self.hosts
        return self.hosts.network_address if self.hosts.num_addresses == 1 else None

    def __str__(self) -> str:
        hosts = self.single_host or self.hosts
        return f"{bracketed(hosts)}:{self.port}" if self.port else str(hosts)


def parse_entry(text: str) -> Entry:
    if "@" in text:  # not quoted, since it may hold a password
        raise ValueError("an entry has a user name; list the host alone, and use `credentials`")
    try:
        return _parse_entry(text.strip().removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"{text.partition('?')[0]!r:.100} is refused: {error}") from None


def _parse_entry(text: str) -> Entry:
    scheme, is_url, rest = text.rpartition("://")
    if is_url and scheme.lower() not in PORTS:
        raise ValueError("only http and https can be allowed")
    rest = rest.removesuffix("/")
    is_block = not is_url and re.fullmatch(r"\[?[0-9a-fA-F.:]+/[0-9]+\]?(:[0-9]+)?", rest)
    if re.search("[/?#]", rest) and not is_block:
        raise ValueError("it has a path, and a host can only be allowed as a whole")
    if re.search(r"[\s,;]", rest):
        raise ValueError("give each host as an entry of its own")
    bare_v6 = rest.count(":") > 1 and "[" not in rest
    host, port = (rest, None) if bare_v6 else split_authority(rest)
    port = port or PORTS.get(scheme.lower())
    return Entry(_parse_block(host) if is_block else _parse_hosts(host), port)


def _parse_block(text: str) -> Network:
    block = ipaddress.ip_network(text, strict=False)
    if block.network_address != ipaddress.ip_interface(text).ip:
        raise ValueError(f"it could mean one address or the block; write {block} for the block")
    return block


def _parse_hosts(text: str) -> str | Network:
    name = text.removeprefix("*.")
    if "*" in name or name.startswith("."):
        raise ValueError(
            "a wildcard is written *.example.com, and matches the names below that one"
        )
    host = parse_host(name)
    if isinstance(host, str):
        return host if name == text else f"*.{host}"
    if name != text:
        raise ValueError("write a range of addresses as a block, such as 10.0.0.0/8")
    if ":" not in text and str(host) != text:
        raise ValueError(f"that spelling is ambiguous; if you mean {host}, write it so")
    return ipaddress.ip_network(host)


def _is_loopback(host: Host) -> bool:
    return host == "localhost" if isinstance(host, str) else host.is_loopback


class Allowlist:
    """Refuses what no entry covers, and a private address unless an entry names it."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = tuple(map(parse_entry, entries))

    def covers(self, target: Target) -> bool:
        return any(entry.covers(target) for entry in self.entries)

    @property
    def has_loopback(self) -> bool:
        hosts = (entry.hosts for entry in self.entries)
        return any(_is_loopback(one if isinstance(one, str) else one[0]) for one in hosts)

    def check_target(self, target: Target) -> None:
        """Comes before any DNS query, which would itself be a way out."""
        if not self.covers(target):
            is_near = self.covers(Target(target.host, 443)) or self.covers(Target(target.host, 80))
            port = f", which would have to name the port {target.port}" if is_near else ""
            own = _OWN_SERVER * _is_loopback(target.host)
            raise Refusal("not_listed", f"{target} is not in the sandbox's allow_hosts{port}{own}")

    def check_addresses(self, target: Target, addresses: Sequence[Address]) -> list[Address]:
        """Return those of a listed target's addresses that may be dialled."""
        listed = [address for address in addresses if self.covers(Target(address, target.port))]
        private = [address for address in addresses if not is_public(address)]
        if not private:
            return list(addresses)
        if not set(private) & set(listed):
            raise Refusal(
                "not_public",
                f"{target.host} resolves to an address that is not public, and "
                f"{Target(private[0], target.port)} is not in the sandbox's allow_hosts",
            )
        return listed
