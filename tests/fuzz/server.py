"""What the server reads from a client, and what `Remote` reads from a server."""

import json

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from codeact import Policy
from codeact.server.remote import request
from codeact.server.run_code.request import read_order
from codeact.server.settings import Settings
from codeact.server.tokens import Tokens
from codeact_harness.errors import ConfigError, ProtocolError
from codeact_harness.executors.container.spec import container_spec
from codeact_harness.executors.linux.layout import SHM, scratch_sizes
from codeact_harness.executors.remote.connection import Framing
from codeact_harness.policy import can_cover
from codeact_harness.remote_protocol import Version, messages
from codeact_harness.sandbox import command_text
from codeact_proto import WORKDIR
from codeact_proto.v1 import executor_pb2 as wire

(TENANT,) = Settings().all_tenants("canary", Policy(), linux=True)
CEILING = TENANT.ceiling
TOKENS = Tokens([TENANT])
VERSION = Version.parse("1.0 1.1 abc")


def client_text(data):
    """Whatever is accepted is within the ceiling, and names nothing of the server's."""
    message = messages.from_client(data.decode(errors="replace"))
    if isinstance(message, messages.Identify):
        request.identity_of(message)
    if not isinstance(message, messages.Start):
        return
    policy = request.policy_of(message, CEILING)
    assert all(getattr(policy, name) <= getattr(CEILING, name) for name, _ in message.limits)
    grants = request.grants_of(message)
    sizes = scratch_sizes(policy, grants)
    assert min(sizes.values()) > 0 and sum(sizes.values()) <= policy.disk
    assert all(map(can_cover, sizes.keys() - {WORKDIR, SHM}))
    options = {"runtime": None, "podman": False, "most_tasks": 1000, "resolves_localhost": True}
    assert not container_spec(policy, grants, "image", volumes=[], **options)["HostConfig"][
        "Mounts"
    ]


def client_bytes(data):
    command_text(request.host_message(data).start_program)


def run_code(data):
    order = read_order(data, CEILING, Settings())
    assert order.run.trial.memory < order.run.limits.policy.memory <= CEILING.memory
    assert order.run.trial.cpu_time <= CEILING.timeout and order.max_wait < order.patience
    order.run.trial.request(WORKDIR).SerializeToString()


def headers(data):
    text = data.decode("latin-1")
    TOKENS.tenant_of(text)
    if not text.lower().startswith("b"):
        VERSION.mismatch(Version.parse(text))


def server_frames(data):
    protocol = ClientProtocol(parse_uri("ws://127.0.0.1"), state=State.OPEN, max_size=1000)
    for message in Framing(protocol).feed(data):
        assert "\x1b" not in getattr(message, "reason", "")


def _json(**fields):
    return json.dumps(fields).encode()


_COPY = {"path": "/data/a", "writable": True, "is_folder": False, "size": 9}
_IDENTITY = {"kind": "identify", "id": "0" * 16, "labels": {"a": "b"}}
_LIMITS = {"memory": 1 << 28, "cpus": 0.5, "processes": 64, "disk": 1 << 24, "lifetime": 9}
_PROGRAM = wire.StartProgram(arguments=[b"a", b"b"], in_shell=True)
_REFUSED = (ProtocolError, ConfigError)

TARGETS = {
    "client_text": (
        client_text,
        _REFUSED,
        [
            _json(kind="start", limits=_LIMITS, copies=[_COPY], identity=_IDENTITY),
            _json(**_IDENTITY),
            _json(kind="stop", step=1, kill=True),
            _json(kind="kill", id="a"),
        ],
    ),
    "client_bytes": (
        client_bytes,
        ProtocolError,
        [
            wire.HostMessage(start_program=program).SerializeToString()
            for program in (_PROGRAM, wire.StartProgram(in_shell=True))
        ],
    ),
    "run_code": (
        run_code,
        ConfigError,
        [
            _json(code='"\\', language="python", stdin="a", memory_limit_MB=1024, run_timeout=1.5),
            _json(code="", language="cpp", files={"a": "YQ==", "b": None}, fetch_files=["a"]),
        ],
    ),
    "headers": (headers, ValueError, [b"Bearer a", b"Basic YTpi", b"1.2rc1 10.1 abc"]),
    "server_frames": (
        server_frames,
        ProtocolError,
        [
            Frame(Opcode.TEXT, _json(kind="ended", reason="a")).serialize(mask=False),
            Frame(Opcode.BINARY, b"a", fin=False).serialize(mask=False)
            + Frame(Opcode.CONT, b"b").serialize(mask=False),
        ],
    ),
}
