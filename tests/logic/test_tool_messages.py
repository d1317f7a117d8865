"""Calls, and replies, share a message when they are ready together."""

import threading

import pytest

from codeact_harness.common import in_thread
from codeact_harness.sandbox.steps.tool_replies import Replies
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import ToolCall, ToolReply
from tests.support.scripted import payload
from tests.support.waiting import eventually


def shape(message):
    if message.HasField("chunk"):
        return "chunk"
    return [reply.call for reply in (message.tool_reply, *message.more_replies)]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([1, 1, 1], [[0, 1, 2]]),
        ([CHUNK_SIZE // 2] * 3, [[0, 1], [2]]),
        ([1, CHUNK_SIZE + 1, 1], [[0], "chunk", "chunk", [1], [2]]),
    ],
)
def test_replies_share_a_message_as_far_as_they_fit(sizes, expected):
    replies, outbox, taken = Replies(), [], []
    for number, size in enumerate(sizes):
        replies.add(ToolReply(call=number), bytearray(size), lambda: taken.append(1), outbox.append)
    assert not taken
    assert [shape(message) for messages in outbox for message in messages] == expected
    assert len(taken) == len(sizes)


@pytest.mark.parametrize(("limit", "state"), [(2, "lost"), (3, "kept")])
def test_each_call_in_a_message_counts_against_the_limit(make, scripted, limit, state):
    release, calls = threading.Event(), []
    box = make({"act": lambda: calls.append(1) or release.wait(9)}, max_tool_concurrency=limit)
    step = in_thread(lambda: box.run("frozen"))
    assert eventually(lambda: scripted.guests and scripted.guests[0].steps)
    first, *more = (ToolCall(call=n, name="act", arguments=payload(((), {}))) for n in (1, 2, 3))
    (guest := scripted.guests[0]).say(tool_call=first, more_calls=more)
    assert eventually(lambda: len(calls) == 3 or guest.closed)
    release.set()
    guest.finish()
    assert step.result(9).state == state
