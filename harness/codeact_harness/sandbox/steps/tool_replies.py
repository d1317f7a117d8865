"""Replies to tool calls, on their way to the guest."""

from collections import deque
from collections.abc import Callable, Iterator

from codeact_harness.session import payloads
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import HostMessage, ToolReply

Send = Callable[[Iterator[HostMessage]], None]


class Replies:
    """Those that wait together share a message, which costs far more than a small call does."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[ToolReply, bytearray, Callable[[], None]]] = deque()
        self._is_queued = False

    def add(
        self, reply: ToolReply, value: bytearray, on_taken: Callable[[], None], send: Send
    ) -> None:
        """From any thread."""
        self._waiting.append((reply, value, on_taken))
        if not self._is_queued:
            self._is_queued = True
            send(self._messages())

    def _messages(self) -> Iterator[HostMessage]:
        self._is_queued = False
        while self._waiting:
            yield from self._next_message()

    def _next_message(self) -> Iterator[HostMessage]:
        replies: list[ToolReply] = []
        room = CHUNK_SIZE
        while self._waiting and (not replies or len(self._waiting[0][1]) <= room):
            reply, value, on_taken = self._waiting.popleft()
            room -= len(value)
            yield from payloads.chunks(value)
            on_taken()
            reply.value.CopyFrom(payloads.payload(value))
            replies.append(reply)
        yield HostMessage(tool_reply=replies[0], more_replies=replies[1:])
