"""Whose a request is. No I/O."""

import base64
import hashlib
from collections.abc import Iterable

from codeact.server.settings import Tenant


class Tokens:
    """It looks up digests, so the time that it takes says nothing about a token."""

    def __init__(self, tenants: Iterable[Tenant]) -> None:
        self._tenants = {digest_of(tenant.token): tenant for tenant in tenants}

    def tenant_of(self, authorization: str) -> Tenant | None:
        return self.owner_of(token_in(authorization))

    def owner_of(self, token: str) -> Tenant | None:
        return self._tenants.get(digest_of(token))


def token_in(authorization: str) -> str:
    """A URL's credentials arrive as "Basic". The token is their password, or else their name."""
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() != "basic":
        return ""
    try:
        name, _, password = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return ""
    return password or name


def digest_of(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
