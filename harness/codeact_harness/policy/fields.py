"""How each kind of policy field is read, checked and frozen."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BeforeValidator, SecretStr, ValidationInfo

from codeact_harness.common import format_size, parse_duration, parse_size, positive
from codeact_harness.errors import ConfigError
from codeact_harness.policy.allowlist import parse_entry
from codeact_harness.policy.credentials import check_header
from codeact_harness.policy.paths import check_home, grantable
from codeact_proto import WORKDIR

KIB = 2**10
MIB = 2**20
GIB = 2**30
_MONTH = 30 * 24 * 3600
_MAX_PATTERNS = 2000
_MAX_PATTERN = 400
_MAX_ENV_SIZE = 128 * KIB  # it travels in the handshake, and must fit in execve's limit

Key = TypeVar("Key")
Value = TypeVar("Value")


class FrozenDict(dict[Key, Value]):
    """Keeps a policy from being widened after it was checked."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Policy cannot be changed; make a new one")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def within(low: float, high: float, show: Callable[[Any], str] = str) -> AfterValidator:
    def check(value: float) -> float:
        if not low <= value <= high:
            hint = "; zero does not mean unlimited" if value == 0 else ""
            raise ValueError(
                f"must be between {show(low)} and {show(high)}, not {show(value)}{hint}"
            )
        return value

    return AfterValidator(check)


def checked_seconds(name: str, value: object) -> float | None:
    """Read a duration that is given for one call."""
    seconds = positive(name, value, parse_duration)
    if seconds is not None and not 0.001 <= seconds <= _MONTH:
        raise ConfigError(f"{name} must be between 1 ms and 30 days, not {value!r:.60}.")
    return seconds


def no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _check_env(env: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r:.60} is not a variable name; use letters, digits and _")
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"the value of {name} has a NUL or a byte that is not UTF-8")
    if sum(len(name) + len(value.encode()) for name, value in env.items()) > _MAX_ENV_SIZE:
        raise ValueError(f"holds more than {format_size(_MAX_ENV_SIZE)}; pass a file instead")
    return FrozenDict(env)


def _from_host(env: object) -> object:
    if not isinstance(env, list | tuple | set):
        return env
    for name in env:
        if not isinstance(name, str) or name not in os.environ:
            shown = str(name).partition("=")[0]
            raise ValueError(
                f'{shown!r:.60} is not set on the host; set it, or write {{"NAME": "value"}}'
            )
    return {name: os.environ[name] for name in env}


def _a_list(hosts: object) -> object:
    if isinstance(hosts, str | bool):
        raise ValueError('must be a list, such as ["api.example.com"]')
    return hosts


def _patterns(lines: object) -> object:
    if isinstance(lines, str | bool):
        raise ValueError('must be a list, such as [".venv", "*.pyc"]')
    return lines


def _check_patterns(lines: tuple[str, ...]) -> tuple[str, ...]:
    if len(lines) > _MAX_PATTERNS or any(len(line) > _MAX_PATTERN for line in lines):
        raise ValueError(f"takes up to {_MAX_PATTERNS} patterns of {_MAX_PATTERN} characters")
    # The first line of a file may have a byte order mark.
    lines = tuple(line.removeprefix("\ufeff").rstrip("\r\n") for line in lines)
    lines = tuple(re.sub(r"^(!?)\./", r"\1/", line) for line in lines)
    for line in (line for line in lines if not line.startswith("#")):
        if ".." in line.split("/") or line.startswith("~/") or re.search("[\n\ud800-\udfff]", line):
            raise ValueError(
                f'{line!r:.60} is no pattern within a folder; write one like "data/raw"'
            )
    return lines


def _entries(hosts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(parse_entry(host)) for host in hosts))


def _headers(headers: Mapping[str, SecretStr]) -> Mapping[str, SecretStr]:
    return FrozenDict({name: check_header(name, value) for name, value in headers.items()})


def _a_dict_of_paths(paths: object) -> object:
    if not isinstance(paths, Mapping):
        raise ValueError('must map guest paths to host paths, such as {"/data": "./vault"}')
    return {_as_text(guest): paths[guest] for guest in paths}


def _host_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path).strip() or "\0" in str(path):
        raise ValueError(f"{path!r:.60} is not a path")
    return Path(os.path.expanduser(path)).absolute()


def _rekeyed(items: Mapping[str, Value], normalise: Callable[[str], str]) -> Mapping[str, Value]:
    result: dict[str, Value] = {}
    for key, value in items.items():
        if (normal := normalise(key)) in result:
            raise ValueError(f"{normal} is given twice")
        result[normal] = value
    return FrozenDict(result)


def _granted(*, writable: bool) -> AfterValidator:
    def normalise(paths: Mapping[str, Path], info: ValidationInfo) -> Mapping[str, Path]:
        home = info.data.get("home", WORKDIR)
        return _rekeyed(paths, partial(grantable, home=home, writable=writable))

    return AfterValidator(normalise)


def _as_text(path: object) -> object:
    return str(path) if isinstance(path, PurePath) else path


_HostPath = Annotated[Path, BeforeValidator(_host_path)]
Size = Annotated[int, BeforeValidator(parse_size)]
Count = Annotated[int, BeforeValidator(no_bool)]
Seconds = Annotated[float, BeforeValidator(parse_duration), within(0.001, _MONTH, "{:g} s".format)]
Hosts = Annotated[tuple[str, ...], BeforeValidator(_a_list), AfterValidator(_entries)]
Exclude = Annotated[tuple[str, ...], BeforeValidator(_patterns), AfterValidator(_check_patterns)]
Env = Annotated[Mapping[str, str], BeforeValidator(_from_host), AfterValidator(_check_env)]
Credentials = Annotated[
    Mapping[str, Annotated[Mapping[str, SecretStr], AfterValidator(_headers)]],
    AfterValidator(lambda hosts: _rekeyed(hosts, lambda host: str(parse_entry(host)))),
]
Home = Annotated[str, BeforeValidator(_as_text), AfterValidator(check_home)]
_Paths = Annotated[Mapping[str, _HostPath], BeforeValidator(_a_dict_of_paths)]
ReadPaths = Annotated[_Paths, _granted(writable=False)]
WritePaths = Annotated[_Paths, _granted(writable=True)]
