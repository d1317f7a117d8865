"""What a step can ask of the host: its tools, and final_answer."""

import builtins
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from codeact_guest.kernel import awaiting
from codeact_guest.kernel.channel import Channel, Received
from codeact_guest.kernel.file_values import figure_as_file, with_files
from codeact_guest.kernel.interrupts import Interrupts
from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.call_slots import CallSlots
from codeact_proto.v1.plain import (
    Answer,
    GuestMessage,
    Hello,
    ToolCall,
    ToolReply,
    ToolStub,
    Withdrawal,
)

# Whether the tool raised, and the value. None if the step ended first.
Reply = tuple[bool, Received] | None

_MAX_REMEMBERED = 10_000
_CALL_SIZE = 1024  # more than a call takes beside its arguments


class AnswerGiven(BaseException):
    """Unwinds a step after final_answer. The host already has the answer."""


class Calls:
    """Sends calls only in a step and before its answer, within the host's limit on them."""

    def __init__(self, channel: Channel, interrupts: Interrupts) -> None:
        self.hello = Hello()
        self.granted: dict[str, ToolStub] = {}
        self.before_answer: Callable[[], None] = lambda: None
        self.stubs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.channel = channel
        self.interrupts = interrupts
        self.step = self.plain_count = 0
        self.on_change: Callable[[], None] = lambda: None
        """A slot is free, or the step is over."""
        self._own_limits: dict[str, int] = {}
        self._process = os.getpid()
        self._last_call = 0
        self._kept = codec.Kept()
        self._sent: dict[int, tuple[str, int, Callable[[Reply], object]]] = {}
        self._returned: set[int] = set()
        self.switch_to(0)

    def grant(self, tools: Sequence[ToolStub]) -> None:
        self.granted = {tool.name: tool for tool in tools}
        self._own_limits = {one.name: one.max_concurrency for one in tools if one.max_concurrency}

    def switch_to(self, step: int) -> None:
        """Begin a step, or end it with 0. Whatever still waits for a tool gets an error."""
        with self.channel.sending, self.channel.changed:
            self.step = step
            self._answered = False
            self._process = os.getpid()
            if step:
                limit = self.hello.max_tool_concurrency
                size = self.hello.max_transfer
                self.slots = CallSlots(limit, self._own_limits, size)
                self._returned_before = self._returned
                self._returned = set()
            self._unsent = list[ToolCall]()
            self._unsent_size = 0
            while self._sent:
                self._sent.popitem()[1][2](None)
            self.on_change()
            self.channel.changed.notify_all()

    def deliver(self, replies: Sequence[ToolReply]) -> None:
        for reply in replies:
            data = self.channel.take(reply.value) if reply.value else None
            if reply.step == self.step and reply.call in self._sent:
                name, size, on_reply = self._sent.pop(reply.call)
                self.slots.release(name, size)
                on_reply((reply.raised, data))
        self.on_change()

    def stub(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = self.encode_call(name, args, kwargs)
            awaiting.check_task(name)
            self.plain_count += 1
            value = self.result(name, self.interrupts.defer(lambda: self._call(name, arguments)))
            if len(self._returned) < _MAX_REMEMBERED:
                self._returned.add(id(value))
            return value

        call.__name__ = call.__qualname__ = name
        call.__module__ = "__main__"
        self.stubs[call] = name
        return call

    def may_have_returned(self, value: object) -> bool:
        """From a plain call, in this step or the last. To be sure we would have to keep it."""
        return id(value) in self._returned or id(value) in self._returned_before

    def final_answer(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Give the answer and end the step: final_answer(value) or final_answer(field=value)."""
        self.before_answer()
        arguments = self._encode("final_answer", args, kwargs)

        def send() -> None:
            with self.channel.sending:
                self._check_open("final_answer", self.step)
                self.channel.send(GuestMessage(answer=Answer(self.channel.payload(arguments))))
                self._answered = True

        self.interrupts.defer(send)
        raise AnswerGiven

    def encode_call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytearray:
        if name not in self.granted:
            raise NameError(f"the tool {name} is no longer available")
        file_arguments = self.granted[name].file_arguments
        if file_arguments:
            args, kwargs = with_files(file_arguments, args, kwargs)
        return self._encode(name, args, kwargs)

    def take_slot(self, name: str, arguments: bytearray, step: int) -> bool:
        """Call this with `channel.changed` held."""
        self._check_open(name, step)
        return self.slots.take(name, len(arguments))

    def add(
        self, name: str, arguments: bytearray, step: int, on_reply: Callable[[Reply], object]
    ) -> int:
        """Hold `channel.sending` from here until `flush`."""
        self._check_open(name, step)
        if self._unsent_size + len(arguments) > CHUNK_SIZE:
            self.flush()
        self._last_call += 1
        call = self._last_call
        self._sent[call] = name, len(arguments), on_reply
        self._unsent.append(ToolCall(call, name, self.channel.payload(arguments)))
        self._unsent_size += len(arguments) + _CALL_SIZE
        return call

    def flush(self) -> None:
        """Calls share a message, which costs far more than a small call does."""
        calls = self._unsent
        self._unsent = []
        self._unsent_size = 0
        if calls:
            self.channel.send(GuestMessage(tool_call=calls[0], more_calls=calls[1:]))

    def withdraw(self, call: int) -> None:
        with self.channel.sending:
            if call in self._sent:
                self.channel.send(GuestMessage(withdrawal=Withdrawal(call)))

    def result(self, name: str, reply: Reply) -> Any:
        if reply is None:
            raise RuntimeError(f"the step ended before {name}() returned")
        raised, data = reply
        if data is None:
            raise MemoryError(f"the result of {name}() does not fit in memory")
        value = codec.decode(data, self.hello.max_transfer, trusted=True)
        if raised:
            awaiting.current_cell().has_failure = True
            raise _rebuild(*value)
        return value

    def _encode(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytearray:
        if os.getpid() != self._process:
            raise RuntimeError(f"{name}() cannot be called from a child process; use threads")
        try:
            limit = self.hello.max_transfer
            return codec.encode((args, kwargs), limit, self._kept, figure_as_file)
        except codec.CodecError as error:
            raise TypeError(f"{name}(): {error}") from None

    def _call(self, name: str, arguments: bytearray) -> Reply:
        step = self.step
        replies = list[Reply]()
        self.channel.wait_until(lambda: self.take_slot(name, arguments, step))
        with self.channel.sending:
            self.add(name, arguments, step, replies.append)
            self.flush()
        self.channel.wait_until(lambda: replies)
        return replies.pop()

    def _check_open(self, name: str, step: int) -> None:
        if not step or step != self.step:
            raise RuntimeError(f"{name}() can be called only while a step runs")
        if self._answered:
            raise AnswerGiven


def _rebuild(name: str, builtin: str, args: tuple[Any, ...]) -> Exception:
    """Make a tool's exception, which `except` can catch by its nearest builtin type."""
    base = getattr(builtins, builtin, RuntimeError)
    kind = base if name == builtin else type(name, (base,), {"__module__": "__main__"})
    try:
        error: Exception = kind(*args)
    except TypeError:
        # A few builtins, such as UnicodeDecodeError, insist on particular arguments.
        return _rebuild(name, base.__bases__[-1].__name__, args)
    return error
