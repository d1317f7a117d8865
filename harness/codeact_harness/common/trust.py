"""The certificate authorities that this host trusts."""

import os
import re
import ssl
from pathlib import Path

import certifi

from codeact_harness.errors import ConfigError

CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_MAX_SIZE = 2 << 20  # they travel in the handshake


def extra_authorities() -> bytes:
    """The certificates in the bundles that the environment names, and nothing else from them."""
    found: dict[bytes, None] = {}
    for name in CA_VARIABLES:
        path = Path(os.environ.get(name) or os.devnull)
        try:
            files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
            for file in files:
                found |= dict.fromkeys(_CERTIFICATE.findall(file.read_bytes()))
        except OSError as error:
            raise ConfigError(
                f"Cannot read {name} ({path}): {error.strerror}. Correct it."
            ) from None
    bundle = b"".join(certificate + b"\n" for certificate in found)
    if len(bundle) > _MAX_SIZE:
        raise ConfigError(f"The CA bundles in {', '.join(CA_VARIABLES)} pass 2 MiB. Trim them.")
    return bundle


def client_context(authorities: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where(), cadata=authorities.decode() or None)
    context.set_alpn_protocols(["http/1.1"])
    return context
