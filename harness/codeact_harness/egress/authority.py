"""A CA for one sandbox. It signs one certificate, and its key is then forgotten."""

import secrets
import ssl
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from codeact_harness.policy.addresses import Host

_CLOCK_SKEW = timedelta(hours=1)  # a remote engine keeps its own time


def impersonate(hosts: Iterable[Host], lifetime: float) -> tuple[bytes, ssl.SSLContext]:
    """Return the CA's certificate, for the guest, and a server context for `hosts`."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _name("codeact sandbox CA")
    now = datetime.now(UTC)

    def sign(
        subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        builder = (
            x509.CertificateBuilder()
            .issuer_name(ca_name)
            .subject_name(subject)
            .public_key(owner.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + timedelta(seconds=lifetime) + _CLOCK_SKEW)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
            )
        )
        for extension in extensions:
            builder = builder.add_extension(extension, owner is ca_key)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_only = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    names = [x509.DNSName(h) if isinstance(h, str) else x509.IPAddress(h) for h in hosts]
    ca = sign(ca_name, ca_key, x509.BasicConstraints(ca=True, path_length=0), signs_only)
    leaf = sign(_name("codeact proxy"), key, x509.SubjectAlternativeName(names))
    return ca, _server_context(leaf, key)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _server_context(certificate: bytes, key: ec.EllipticCurvePrivateKey) -> ssl.SSLContext:
    # ssl loads keys only from files, so this one is encrypted for its moment on disk.
    password = secrets.token_hex(32).encode()
    encrypted = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate + encrypted)
        context.load_cert_chain(file.name, password=password)
    return context
