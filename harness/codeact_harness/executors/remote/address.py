"""Where a server is, and the token for it. No I/O."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from codeact_harness.errors import ConfigError
from codeact_harness.remote_protocol import DEFAULT_PORT

_DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
_PORTS = {"http": 80, "https": 443}
# It never quotes the URL, which may hold a token.
_NOT_A_URL = (
    f'The server\'s URL (CODEACT_URL) must be like "{_DEFAULT_URL}" or "https://host/path".'
)


@dataclass(frozen=True)
class Address:
    url: str
    """Without credentials."""
    host: str
    port: int
    path: str
    is_secure: bool
    token: str = field(repr=False)

    @classmethod
    def read(cls, url: str | None, token: str | None) -> Self:
        if url is None:
            url = os.environ.get("CODEACT_URL") or _DEFAULT_URL
        if not isinstance(url, str):
            raise ConfigError(_NOT_A_URL)
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            host = (parts.hostname or "").encode("idna").decode()
        except ValueError:
            raise ConfigError(_NOT_A_URL) from None
        is_plain = re.fullmatch(r"[!-~]*", host + parts.path) and not parts.query + parts.fragment
        if not (parts.scheme in _PORTS and host and is_plain):
            raise ConfigError(_NOT_A_URL)

        if token is None:
            token = unquote(parts.password or parts.username or "")
            token = token or os.environ.get("CODEACT_TOKEN", "")
        path = parts.path.rstrip("/")
        return cls(
            url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}",
            host=host,
            port=port or _PORTS[parts.scheme],
            path=path,
            is_secure=parts.scheme == "https",
            token=_checked(token),
        )


def _checked(token: object) -> str:
    if not token:
        raise ConfigError(
            "A server needs its token. Set CODEACT_URL and CODEACT_TOKEN, or pass "
            'Remote("https://host", token="...").'
        )
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]{1,1024}", token.strip())):
        raise ConfigError("A token is ASCII text without spaces. Copy it again from the server.")
    return token.strip()
