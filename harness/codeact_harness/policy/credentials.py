"""Headers that the host adds to a guest's requests, and masks in the replies. No I/O."""

import base64
import contextlib
import json
import re
import urllib.parse
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping

from pydantic import SecretStr

from codeact_harness.policy.addresses import Host, Target
from codeact_harness.policy.allowlist import Allowlist, parse_entry

HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade")
)
_RESERVED = HOP_BY_HOP | {b"host", b"content-length", b"transfer-encoding", b"accept-encoding"}

# Masking anything shorter would damage ordinary replies.
_MIN_MASKED = 6


def check_header(name: str, value: SecretStr) -> SecretStr:
    """Errors never quote the value, nor a bad name, which may be a whole pasted header."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError('a header\'s name is invalid; write {"Authorization": "Bearer ..."}')
    if name.lower().encode() in _RESERVED:
        raise ValueError(f"{name} belongs to the connection and cannot be a credential")
    text = value.get_secret_value().strip()
    if not re.fullmatch(r"[ -~]{1,16000}", text):
        raise ValueError(f"the value of {name} must be one line of printable ASCII, and not empty")
    return SecretStr(text)


def check_host(key: str, allowlist: Allowlist) -> None:
    entry = parse_entry(key)
    host = entry.single_host
    if host is None:
        raise ValueError(f"credentials: {key} is many hosts; name the one that they belong to")
    if entry.port:
        allowed = allowlist.covers(Target(host, entry.port))
    else:
        allowed = any(other.covers_host(host) for other in allowlist.entries)
    if not allowed:
        raise ValueError(f"credentials: {key} is not allowed; add it to allow_hosts")


class Credentials:
    """A secret goes only to its own host, and is masked in each of its spellings."""

    def __init__(
        self, by_host: Mapping[str, Mapping[str, SecretStr]], also_masked: Iterable[str] = ()
    ) -> None:
        self._headers: dict[tuple[Host | None, int | None], Mapping[str, SecretStr]] = {}
        forms = {form for value in also_masked for form in _spellings(value)}
        for key, headers in by_host.items():
            entry = parse_entry(key)
            self._headers[entry.single_host, entry.port] = headers
            for value in headers.values():
                forms.update(_spellings(value.get_secret_value()))
        self._secrets = sorted(forms, key=len, reverse=True)

    @property
    def hosts(self) -> set[Host]:
        return {host for host, _ in self._headers if host}

    def headers_for(self, target: Target) -> list[tuple[bytes, bytes]]:
        exact = self._headers.get((target.host, target.port))
        headers = self._headers.get((target.host, None), {}) if exact is None else exact
        return [(name.encode(), text.get_secret_value().encode()) for name, text in headers.items()]

    def mask(self, data: bytes) -> bytes:
        """Keeps the length, so that Content-Length stays true."""
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    async def mask_stream(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Holds back only what could be the start of a secret, so that events still stream."""
        held = b""
        async for piece in pieces:
            data = self.mask(held + piece)
            cut = min((_partial_start(data, secret) for secret in self._secrets), default=len(data))
            held = data[cut:]
            yield data[:cut]
        yield held


def _partial_start(data: bytes, secret: bytes) -> int:
    position = max(0, len(data) - len(secret) + 1)
    while (position := data.find(secret[:1], position)) >= 0:
        if secret.startswith(data[position:]):
            return position
        position += 1
    return len(data)


def _spellings(value: str) -> Iterator[bytes]:
    """The value and its parts, as servers commonly echo them."""
    scheme, _, token = value.partition(" ")
    parts = {value, token, *re.findall(r"=([^;, ]+)", value)}
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            pair = base64.b64decode(token).decode()
            parts |= {pair, pair.partition(":")[2] or pair.removesuffix(":")}
    for part in parts:
        if len(part) >= _MIN_MASKED:
            escaped = json.dumps(part)[1:-1]
            quoted = [urllib.parse.quote(part), urllib.parse.quote_plus(part)]
            yield from map(str.encode, (part, escaped, escaped.replace("/", "\\/"), *quoted))
            yield base64.b64encode(part.encode()).rstrip(b"=")
