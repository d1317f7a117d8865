"""Values as messages."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import codeact_harness.file  # noqa: F401  (it teaches the codec about File)
from codeact_harness.common import as_python_reads, is_variable_name, validate_changed
from codeact_harness.errors import ConfigError, TransferError
from codeact_harness.policy import Policy
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.chunks import split
from codeact_proto.v1.executor_pb2 import Chunk, HostMessage, Payload


def payload(data: bytes | bytearray) -> Payload:
    if len(data) <= CHUNK_SIZE:
        return Payload(inline=bytes(data))
    return Payload(chunked_size=len(data))


def chunks(data: bytes | bytearray) -> Iterator[HostMessage]:
    """The messages that must come just before `payload(data)`."""
    if len(data) > CHUNK_SIZE:
        for offset, piece in split(data):
            yield HostMessage(chunk=Chunk(offset=offset, data=piece))


def encode(value: object, policy: Policy, kept: codec.Kept) -> bytearray:
    """A large value takes long, so the I/O loop gets Python's lock in between."""
    return codec.encode(value, policy.max_transfer, kept, pause=lambda: time.sleep(0))


def decode(data: bytes | bytearray, policy: Policy) -> Any:
    return codec.decode(data, policy.max_transfer, validate_changed)


def decode_arguments(
    data: bytes | bytearray, policy: Policy
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match decode(data, policy):
        case (tuple() as args, dict() as kwargs) if all(type(name) is str for name in kwargs):
            return args, kwargs
    raise codec.CodecError("the arguments are malformed")


def encode_variables(
    variables: Mapping[str, Any] | None, policy: Policy, kept: codec.Kept
) -> bytearray:
    if variables is None:
        return bytearray()
    if not isinstance(variables, Mapping):
        raise ConfigError('variables must be a dict of names and values: variables={"xs": [1, 2]}.')
    read: dict[str, str] = {}
    for name in variables:
        if not is_variable_name(name):
            raise ConfigError(f"A variable cannot be called {name!r:.60}. Use a Python name.")
        if (other := read.setdefault(as_python_reads(name), name)) != name:
            raise ConfigError(f"To Python, {other!a} and {name!a} are one name. Rename one.")
    try:
        return encode(dict(variables), policy, kept)
    except codec.CodecError as error:
        culprit = "The variables"
        for name, value in variables.items():
            try:
                codec.encode({name: value}, policy.max_transfer)
            except codec.CodecError:
                culprit = f"The variable {name!r}"
                break
        raise TransferError(f"{culprit} cannot be sent: {error}.") from None
