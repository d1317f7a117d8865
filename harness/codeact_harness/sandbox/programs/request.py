"""From the arguments of `exec` to a message, or to an error that names the wrong one. No I/O."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence

from codeact_harness.common import format_size, parse_size, positive
from codeact_harness.errors import ConfigError
from codeact_harness.policy import Policy, checked_seconds, guest_path
from codeact_proto.v1.executor_pb2 import StartProgram

Command = str | Sequence[str | os.PathLike[str]]

# Linux takes no more, for one argument and, by default, for all of them and the variables.
_MAX_ARGUMENT = (128 << 10) - 1
_MAX_COMMAND = 2 << 20
# A program's peak starts at the size of the process that forked it.
_LEAST_MEMORY = 16 << 20


def request(
    policy: Policy,
    command: Command,
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str] | None,
    timeout: float | str | None,
    cpu_time: float | str | None,
    memory: int | str | None,
    max_output: int | str | None,
) -> StartProgram:
    arguments = [command] if isinstance(command, str) else command
    if not isinstance(arguments, Sequence) or isinstance(arguments, bytes) or not arguments:
        raise ConfigError(
            f'The command must be a list such as ["ls", "-l"], or a line for the shell, not '
            f"{command!r:.60}."
        )
    words = [_encoded("An argument", word) for word in arguments]
    if not (words[0] or isinstance(command, str)):
        raise ConfigError("The command's first word is empty. It must name a program.")
    variables = _variables(env)
    if sum(len(word) + 9 for word in (*words, *variables)) > _MAX_COMMAND:
        raise _too_long("The command with its variables", _MAX_COMMAND)
    return StartProgram(
        arguments=words,
        in_shell=isinstance(command, str),
        cwd=_folder(cwd, policy.home),
        env=variables,
        timeout_ms=math.ceil((checked_seconds("timeout", timeout) or policy.timeout) * 1000),
        cpu_time_us=round((checked_seconds("cpu_time", cpu_time) or 0) * 1e6),
        memory=_size("memory", memory, _LEAST_MEMORY, policy.memory, "the policy's memory"),
        max_output=_size("max_output", max_output, 16, 1 << 30) or policy.max_output,
    )


def command_text(start: StartProgram) -> str:
    words = [word.decode(errors="replace") for word in start.arguments]
    return " ".join(words) if start.in_shell else shlex.join(words)


def _encoded(what: str, text: object) -> bytes:
    text = os.fspath(text) if isinstance(text, os.PathLike) else text
    if not isinstance(text, str):
        raise ConfigError(f"{what} must be a str or a path, not {text!r:.60}.")
    try:
        data = text[: _MAX_ARGUMENT + 1].encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ConfigError(f"{what} has half a character: {text!a:.60}.") from None
    if b"\0" in data:
        raise ConfigError(f"{what} has a NUL character, which no program can take. Use stdin.")
    if len(data) > _MAX_ARGUMENT:
        raise _too_long(what, _MAX_ARGUMENT)
    return data


def _too_long(what: str, limit: int) -> ConfigError:
    return ConfigError(f"{what} is longer than Linux allows ({format_size(limit)}). Use stdin.")


def _variables(env: Mapping[str, str] | None) -> list[bytes]:
    if env is not None and not isinstance(env, Mapping):
        raise ConfigError('env must be a dict of names and values: env={"CI": "1"}.')
    variables = []
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not name or "=" in name:
            raise ConfigError(f"A variable cannot be called {name!r:.60}.")
        if not isinstance(value, str | os.PathLike):
            raise ConfigError(
                f"The variable {name:.60} must be a str, not a {type(value).__name__}."
            )
        variables.append(_encoded("A variable", f"{name}={os.fspath(value)}"))
    return variables


def _folder(cwd: str | os.PathLike[str] | None, home: str) -> bytes:
    try:
        path = guest_path(home if cwd is None else os.fspath(cwd), home)
        return path.encode(errors="surrogateescape")
    except (ValueError, TypeError):
        raise ConfigError(f'cwd: {cwd!r:.60} is not a path. Write one like "repo".') from None


def _size(name: str, value: object, least: int, most: int, limit: str = "") -> int:
    size = positive(name, value, parse_size)
    if size is not None and not least <= size <= most:
        highest = f"{limit} ({format_size(most)})" if limit else format_size(most)
        raise ConfigError(
            f"{name} must be between {format_size(least)} and {highest}, not {format_size(size)}."
        )
    return size or 0
