import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from codeact_harness.executors.linux import grpc_guest
from codeact_proto import plain_wire
from codeact_proto.framing import FrameError, FrameReader, frame
from codeact_proto.v1 import executor_pb2, plain
from scripts.generate_proto import ROOT, compile_proto, plain_classes

SCALARS = {int: st.integers(0, 2**32 - 1), bool: st.booleans(), str: st.text(), bytes: st.binary()}


def messages(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    fields = {
        name: st.lists(messages(inner), min_size=1, max_size=2) if repeated else messages(inner)
        for name, inner, repeated in plain.FIELDS[kind].values()
    }
    if kind in (plain.HostMessage, plain.GuestMessage):  # a oneof
        return st.one_of(
            [one.map(lambda v, n=name: kind(**{n: v})) for name, one in fields.items()]
        )
    return st.fixed_dictionaries(fields).map(lambda values: kind(**values))


def test_the_stubs_agree_with_the_proto_file():
    proto = compile_proto()
    for message in proto.message_type:
        for field in message.field:
            field.ClearField("json_name")
    stale = "run `make proto`"
    assert FileDescriptorProto.FromString(executor_pb2.DESCRIPTOR.serialized_pb) == proto, stale
    assert (ROOT / "codeact_proto/v1/plain.py").read_text() == plain_classes(proto), stale
    service = proto.service[0]
    methods = {f"/{proto.package}.{service.name}/{method.name}" for method in service.method}
    assert methods == {grpc_guest._SESSION, grpc_guest._STOP}


@given(messages(plain.HostMessage) | messages(plain.GuestMessage))
def test_the_plain_messages_agree_with_protobuf(message):
    real = getattr(executor_pb2, type(message).__name__).FromString(plain_wire.serialize(message))
    assert plain_wire.parse(type(message), real.SerializeToString()) == message


@given(st.lists(st.binary()), st.integers(1, 9))
def test_frames_survive_any_split(sent, size):
    stream, reader = b"".join(map(frame, sent)), FrameReader()
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [message for piece in pieces for message in reader.feed(piece)] == sent


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(FrameError):
        FrameReader().feed(b"\xff\xff\xff\xff")
