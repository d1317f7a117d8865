"""What the server reads from E2B's SDKs."""

import gzip
import json

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from codeact import Policy
from codeact.server.e2b import wire
from codeact.server.e2b.recipes import NewSandbox, policy_for
from codeact.server.e2b.uploads import Upload
from codeact.server.json_input import read_fields
from codeact.server.settings import Settings, TemplateSettings
from codeact_harness.errors import ConfigError
from codeact_harness.policy.allowlist import Allowlist

ALLOWED = Policy(allow_hosts=["*.example.com", "10.0.0.0/16"])
(TENANT,) = Settings().all_tenants("canary", ALLOWED, linux=True)
CEILING = TENANT.ceiling
MAX_SIZE = 1000
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
UPLOADS = [(MULTIPART, None), ({"content-encoding": "gzip"}, "a"), (MULTIPART, "a")]


def new_sandbox(data):
    """Whatever is accepted is within the ceiling."""
    recipe = read_fields(data, NewSandbox).recipe(None)
    policy = policy_for(recipe, TemplateSettings(), CEILING)
    assert policy.memory <= CEILING.memory and policy.cpus <= CEILING.cpus
    assert not (policy.read_paths or policy.write_paths)
    for entry in Allowlist(policy.allow_hosts).entries:
        assert str(entry).startswith("10.0.") or ".example.com" in str(entry)


def upload(data):
    """However it is cut up, the guest gets whole frames, and no more content than it may."""
    headers, path = UPLOADS[data[0] % len(UPLOADS)] if data else UPLOADS[0]
    reader = Upload(Headers(headers), path, MAX_SIZE)
    pieces = [data[start : start + 7] for start in range(1, len(data), 7)]
    stream = b"".join(ready for piece in pieces for ready in reader.feed(piece)) + reader.finish()
    size, is_in_file = 0, False
    while stream:
        length = int.from_bytes(stream[:4], "big")
        assert len(stream) >= 4 + length
        size += length if is_in_file else 0
        is_in_file, stream = bool(length), stream[4 + length :]
    assert size <= MAX_SIZE and not is_in_file


def frames(data):
    assert all(len(one) <= MAX_SIZE for one in wire.take_frames(bytearray(data), MAX_SIZE))


_NEW = {
    "templateID": "base",
    "timeout": 9,
    "memoryMB": 256,
    "cpuCount": 1,
    "envVars": {"A": "b"},
    "metadata": {"a": "b"},
    "network": {"allowOut": ["a.example.com:443", "10.0.1.0/24"], "denyOut": ["0.0.0.0/0"]},
}
_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\ntext\r\n'

TARGETS = {
    "e2b_sandbox": (new_sandbox, (ConfigError, HTTPException), [json.dumps(_NEW).encode()]),
    "e2b_upload": (
        upload,
        ConfigError,
        [b"\0" + 2 * _PART + b"--b--\r\n", b"\1" + gzip.compress(bytes(900), mtime=0)],
    ),
    "e2b_frames": (frames, ConfigError, [2 * wire.frame({"a": 1})]),
}
