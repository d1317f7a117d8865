"""Our gRPC client against a peer that speaks HTTP/2 badly. Real guests test the honest case."""

import asyncio

import pytest
from hyperframe import frame

from codeact_harness.executors.linux.grpc_call import CallEnded, GrpcCall

STATUS_200 = b"\x88"
END_HEADERS = ["END_HEADERS"]


class Peer:
    """It says these frames, over and over if it `repeats`, and reads nothing."""

    def __init__(self, frames, repeats=False):
        self._start = frame.SettingsFrame().serialize()
        self._data = b"".join(one.serialize() for one in frames)
        self._repeats = repeats
        self.unsent = 0

    async def read(self):
        data = self._start + self._data
        self._start = b""
        if not self._repeats:
            self._data = b""
        return data

    def write(self, data):
        self.unsent += len(data)

    def detach(self):
        pass


def headers(data=STATUS_200, flags=END_HEADERS):
    return frame.HeadersFrame(1, data, flags=flags)


def message(size=2, compressed=0):
    return frame.DataFrame(1, bytes([compressed]) + size.to_bytes(4, "big") + b"hi")


def receive(peer):
    return asyncio.run(GrpcCall(peer, "/a/B").receive())


def test_an_honest_reply():
    assert receive(Peer([headers(), frame.PingFrame(), message()])) == b"hi"


@pytest.mark.parametrize(
    ("frames", "status"),
    [
        ([headers(), message(compressed=1)], "a compressed message"),
        ([headers(), message(size=5 << 20)], "RESOURCE_EXHAUSTED"),
        ([headers(b"\x20" * 1000 + STATUS_200), message()], "a frame of type 1"),
        ([headers(flags=[]), frame.ContinuationFrame(1, flags=END_HEADERS)], "a frame of type 9"),
        ([headers(), frame.RstStreamFrame(1)], "the guest ended the call"),
        ([headers()], "the stream has ended"),
    ],
)
def test_a_reply_that_ends_the_call(frames, status):
    with pytest.raises(CallEnded, match=status):
        receive(Peer(frames))


def test_a_flood_of_pings_lets_other_tasks_run_and_its_answers_do_not_pile_up():
    async def main():
        call = asyncio.create_task(GrpcCall(peer, "/a/B").receive())
        turns = 0
        while not call.done():
            await asyncio.sleep(0)
            turns += 1
        with pytest.raises(CallEnded, match="does not read"):
            call.result()
        return turns

    peer = Peer([frame.PingFrame()] * 1000, repeats=True)
    peer.unsent = (8 << 20) - 17 * 2000  # There is room for 2,000 more answers.
    assert asyncio.run(main()) > 20
