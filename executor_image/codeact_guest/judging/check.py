"""Runs a case's test code, in a guest of its own. The host passes its calls on to the submission.

How it ended is its exit code, and why is the last line of its stderr.
"""

import builtins
import contextlib
import os
import threading
from typing import Any, NoReturn

from codeact_guest.judging import styles
from codeact_guest.judging.channel import Channel
from codeact_proto.codec import CodecError
from codeact_proto.judging import NOT_PLAIN, RAISED, CheckExit, Reply, read_reply, request_line

_MAX_MESSAGE = 500
# From within `map` or `async for`, they would end the check's loop early, and without an error.
_ENDS_A_LOOP = (StopIteration, StopAsyncIteration)
# No result of the submission's leads to these.
_OWN_MISTAKES = (NameError, ImportError, styles.UnusableTest)


class _Submission:
    def __init__(self, channel: Channel, limit: int) -> None:
        self._channel = channel
        self._limit = limit
        self._lock = threading.Lock()
        self.was_called = False
        self.last_error: Exception | None = None

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Where there is no answer the check ends here, so that none of its handlers hides that."""
        try:
            request = request_line((args, kwargs))
        except CodecError as error:
            _end(CheckExit.BROKEN, f"It cannot pass its arguments: {error}.")
        with self._lock:
            self.was_called = True
            self._channel.write(request)
            line = self._channel.read_line()
        if line is None:
            _end(CheckExit.SUBMISSION_FAILED, "It ended before its function returned.")
        reply = read_reply(line, self._limit)
        if reply.kind == NOT_PLAIN:
            _end(CheckExit.FAILED, f"Its result cannot be checked: {reply.message}.")
        if reply.kind == RAISED:
            self.last_error = _rebuild(reply)
            raise self.last_error
        return reply.value


def run() -> NoReturn:
    channel = Channel()
    code, name, limit = channel.read_request()
    submission = _Submission(channel, limit)

    def candidate(*args: Any, **kwargs: Any) -> Any:
        return submission.call(*args, **kwargs)

    candidate.__name__ = name
    try:
        styles.run(code, name, candidate)
    except BaseException as error:
        _fail(error, submission)
    if not submission.was_called:
        remedy = f"Define check(candidate), or call {name} at the top level."
        _end(CheckExit.BROKEN, f"It never called the submission. {remedy}")
    _end(CheckExit.PASSED, "")


def _rebuild(reply: Reply) -> Exception:
    kind = vars(builtins).get(str(reply.value))
    if isinstance(kind, type) and issubclass(kind, Exception) and kind not in _ENDS_A_LOOP:
        for base in kind.__mro__:
            with contextlib.suppress(TypeError):  # It takes other arguments.
                error: Exception = base(reply.message)
                return error
    return RuntimeError(f"{reply.value}: {reply.message}")


def _fail(error: BaseException, submission: _Submission) -> NoReturn:
    what = f"{type(error).__name__}: {error}".removesuffix(": ")
    line = _line_of(error)
    where = f" at its line {line}" if line else ""
    if error is submission.last_error:
        _end(CheckExit.SUBMISSION_FAILED, f"It raised {what}.")
    if not submission.was_called or isinstance(error, _OWN_MISTAKES):
        _end(CheckExit.BROKEN, f"It failed{where}, with {what}.")
    _end(CheckExit.FAILED, f"The check failed{where}, with {what}.")


def _line_of(error: BaseException) -> int:
    line = 0
    frames = error.__traceback__
    while frames:
        if frames.tb_frame.f_code.co_filename == styles.FILE_NAME:
            line = frames.tb_lineno
        frames = frames.tb_next
    return line


def _end(code: CheckExit, message: str) -> NoReturn:
    last_line = " ".join(message[:_MAX_MESSAGE].split())
    os.write(2, f"\n{last_line}\n".encode(errors="backslashreplace"))
    os._exit(code)
