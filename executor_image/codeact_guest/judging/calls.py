"""Imports a submission, and answers each call of its function."""

import builtins
import os
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from codeact_guest.judging.channel import Channel
from codeact_proto.codec import CodecError
from codeact_proto.judging import NOT_PLAIN, RAISED, RETURNED, Reply, reply_line

_MAX_MESSAGE = 1000


def check_syntax(file_name: str) -> None:
    try:
        _compile(file_name)
    except Exception as error:
        sys.__excepthook__(type(error), error.with_traceback(None), None)
        sys.exit(1)


def answer(file_name: str, name: str) -> None:
    channel = Channel()
    sys.argv = [file_name]
    try:
        module = _import(file_name)
    except Exception as error:
        _show(error)
        sys.exit(1)
    function = _find(module, name)
    while request := channel.read_request():
        reply = _call(function, *request)
        try:
            line = reply_line(reply)
        except CodecError as error:
            line = reply_line(Reply(NOT_PLAIN, message=str(error)))
        channel.write(line)


def _compile(file_name: str) -> CodeType:
    with open(file_name, "rb", 0) as file:
        return compile(file.readall(), os.path.abspath(file_name), "exec", dont_inherit=True)


def _import(file_name: str) -> ModuleType:
    module = ModuleType(file_name.removesuffix(".py"))
    module.__file__ = os.path.abspath(file_name)
    sys.modules[module.__name__] = module
    exec(_compile(file_name), vars(module))
    return module


def _find(module: ModuleType, name: str) -> Callable[..., Any]:
    """For "Class.method", each call has a new instance."""
    first, _, method = name.partition(".")
    found: Any = vars(module).get(first)
    if not callable(getattr(found, method, None) if method else found):
        sys.exit(f"The submission defines no function {name}.")

    def call_method(*args: Any, **kwargs: Any) -> Any:
        return getattr(found(), method)(*args, **kwargs)

    return call_method if method else found


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Reply:
    try:
        return Reply(RETURNED, function(*args, **kwargs))
    except Exception as error:
        _show(error)
        bases = type(error).__mro__
        nearest = next(one for one in bases if vars(builtins).get(one.__name__) is one)
        return Reply(RAISED, nearest.__name__, str(error)[:_MAX_MESSAGE])


def _show(error: Exception) -> None:
    """Without our own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.__excepthook__(type(error), error.with_traceback(frames), frames)
