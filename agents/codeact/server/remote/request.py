"""From what a client asks for to what an executor is given. No I/O."""

from google.protobuf.message import DecodeError

from codeact_harness.errors import PolicyError, ProtocolError
from codeact_harness.identity import Identity
from codeact_harness.policy import PathGrant, Policy, grantable
from codeact_harness.remote_protocol import messages
from codeact_proto.v1.executor_pb2 import HostMessage


def policy_of(start: messages.Start, ceiling: Policy) -> Policy:
    """It has nothing of the ceiling's own files, variables or hosts."""
    limits = start.limits.model_dump(exclude_none=True)
    policy = Policy(**limits, checkpoints=start.checkpoints, home=start.home)
    messages.Limits.of(ceiling).check_ceiling_of(policy)
    return policy


def grants_of(start: messages.Start) -> list[PathGrant]:
    """They are empty room in the guest. No executor opens the `host` of a copy."""
    grants = []
    for copy in start.copies:
        try:
            path = grantable(copy.path, "/", writable=copy.writable)
        except ValueError as error:
            raise PolicyError(f"Invalid policy: {error}.") from None
        grant = PathGrant(
            guest=path,
            host=f"The client's {path}",
            writable=copy.writable,
            is_folder=copy.is_folder,
            size=copy.size,
            why_copied="the guest is on a server",
        )
        grants.append(grant)
    return grants


def identity_of(message: messages.Identify) -> Identity:
    return Identity(message.id, Identity.new(message.labels).labels)


def host_message(data: object) -> HostMessage:
    if not isinstance(data, bytes):
        raise ProtocolError("no message for the guest")
    try:
        return HostMessage.FromString(data)
    except DecodeError:
        raise ProtocolError("a malformed message") from None
