"""From a request's body to a run that is within the ceiling. No I/O."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import pydantic
from pydantic import Field

from codeact.judge.answers import as_bytes
from codeact.judge.languages import BY_NAME, PYTHON, Toolchain, toolchain_of
from codeact.judge.limits import LEAST_MEMORY, Limits, guest_memory
from codeact.judge.run import Outcome, Run
from codeact.server.json_input import read_fields
from codeact.server.settings import CORES, LanguageSettings, Settings
from codeact_harness.common import format_size
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.policy import Policy, guest_path, is_within
from codeact_harness.sandbox import MAX_CODE_SIZE

_MAX_FILES = 1000
# verl waits for both timeouts and ten seconds more. We must have answered by then.
_CLIENTS_PATIENCE = 10
_TIME_TO_ANSWER = 1
_TIME_TO_START = 1
# Most programs need far less than their limit, so they are worth this wait in any case.
_SHORTEST_WAIT = 5

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Fields(pydantic.BaseModel):
    """Others are ignored, as SandboxFusion does."""

    code: str
    language: str
    stdin: str | None = None
    compile_timeout: _Seconds = 10
    run_timeout: _Seconds = 10
    memory_limit_MB: int | None = -1
    files: Annotated[dict[str, str | None], Field(max_length=_MAX_FILES)] = {}
    fetch_files: Annotated[list[str], Field(max_length=_MAX_FILES)] = []
    args: Annotated[list[str], Field(max_length=0)] = []


@dataclass(frozen=True)
class Order:
    language: str
    run: Run
    patience: float
    """Seconds from its arrival within which it must be answered."""
    max_wait: float
    """After a longer wait, a busy machine could not give it all its time."""


def read_order(body: bytes | bytearray, ceiling: Policy, settings: Settings) -> Order:
    """Raise ConfigError, with the name of the field that is wrong."""
    fields = read_fields(body, _Fields)
    toolchain = _toolchain(fields.language, settings.languages)
    builds = toolchain.language.compile is not None
    _check_timeout("run_timeout", fields.run_timeout, ceiling)
    if builds:
        _check_timeout("compile_timeout", fields.compile_timeout, ceiling)

    source = _within("code", as_bytes(fields.code), MAX_CODE_SIZE, "a source may be")
    stdin = _within("stdin", as_bytes(fields.stdin or ""), ceiling.max_transfer)
    files = _files(fields.files, toolchain, ceiling)
    limits = _limits(fields, ceiling, len(stdin) + sum(map(len, files.values())), builds=builds)

    warm = toolchain is PYTHON
    trial = limits.for_case(toolchain.command(limits.memory), as_script=warm)
    trial = replace(trial, stdin=stdin, idle_time=fields.run_timeout)
    build = None
    if toolchain.language.compile:
        build = limits.for_build(toolchain.language.compile, as_script=False)
        build = replace(build, cpu_time=fields.compile_timeout, idle_time=fields.compile_timeout)
    fetch = {name: _path("fetch_files", name, ceiling) for name in fields.fetch_files}

    run = Run(source, toolchain, limits, build, trial, files, fetch)
    return Order(fields.language, run, *_times(fields, limits.policy.cpus, settings.concurrency))


def check_compiler_had_room(run: Run, outcome: Outcome) -> None:
    """No client sets the compiler's memory, so a ceiling that cuts it short is named."""
    built = outcome.built
    memory = run.limits.policy.memory
    if built and built.passed_limit == "memory" and memory < guest_memory(0, 0, builds=True):
        raise _above_ceiling("the compiler needs more memory", f"memory is {format_size(memory)}")


def _times(fields: _Fields, cpus: float, concurrency: int) -> tuple[float, float]:
    """The order's `patience` and `max_wait`."""
    patience = fields.compile_timeout + fields.run_timeout + _CLIENTS_PATIENCE - _TIME_TO_ANSWER
    time_to_run = patience - _TIME_TO_START
    if fields.run_timeout / cpus > time_to_run:
        late = f"a run_timeout of {fields.run_timeout:g} s would outlast its client's wait"
        raise _above_ceiling(late, f"cpus is {cpus:g}")
    slowdown = max(1 / cpus, concurrency / CORES)
    return patience, max(_SHORTEST_WAIT, time_to_run - slowdown * fields.run_timeout)


def _toolchain(name: str, languages: Mapping[str, LanguageSettings]) -> Toolchain:
    if name in languages:
        return toolchain_of(languages[name].as_language())
    if name.lower() not in BY_NAME:
        hint = suggest(name[:60], [*BY_NAME, *languages])
        raise ConfigError(
            f"This server has no language {name!a:.60}. {hint} Its operator can add others."
        )
    return toolchain_of(name)


def _check_timeout(name: str, seconds: float, ceiling: Policy) -> None:
    if seconds < 0.001:
        raise ConfigError(f"{name} must be at least 0.001.")
    if seconds > ceiling.timeout:
        raise _above_ceiling(f"{name} is {seconds:g} s", f"timeout is {ceiling.timeout:g} s")


def _within(name: str, data: bytes, most: int, what: str = "the server's max_transfer") -> bytes:
    if len(data) > most:
        raise ConfigError(f"{name} is larger than {what} ({format_size(most)}). Send less.")
    return data


def _files(
    given: Mapping[str, str | None], toolchain: Toolchain, ceiling: Policy
) -> dict[str, bytes]:
    files = {}
    for name, content in given.items():
        path = _path("files", name, ceiling)
        if is_within(path, guest_path(toolchain.language.file, ceiling.home)):
            raise ConfigError(f"files: {name!a:.60} is where the code is saved. Rename it.")
        if content is None:
            continue
        try:
            data = base64.b64decode("".join(content.splitlines()), validate=True)
        except ValueError:
            raise ConfigError(f"files: {name!a:.60} is not in base64.") from None
        files[path] = _within(f"files: {name!a:.60}", data, ceiling.max_transfer)
    return files


def _path(field: str, name: str, ceiling: Policy) -> str:
    """In the guest."""
    try:
        return guest_path(name.encode().decode(), ceiling.home)
    except ValueError:
        raise ConfigError(f"{field}: {name!a:.60} is not a path.") from None


def _limits(fields: _Fields, ceiling: Policy, input_size: int, *, builds: bool) -> Limits:
    most = ceiling.memory - guest_memory(0, input_size, builds=False)
    megabytes = fields.memory_limit_MB or -1
    memory = max(most, LEAST_MEMORY) if megabytes < 0 else megabytes << 20
    if memory < LEAST_MEMORY:
        raise ConfigError(f"memory_limit_MB must be at least {LEAST_MEMORY >> 20}, or -1 for none.")
    if memory > most:
        raise _above_ceiling(
            f"memory_limit_MB may be at most {max(0, most) >> 20} for this input",
            f"memory is {format_size(ceiling.memory)}, and the sandbox needs the rest",
        )
    # On one processor, a limit on processor time is no tighter than the same on a clock.
    own = {
        "memory": min(ceiling.memory, guest_memory(memory, input_size, builds=builds)),
        "cpus": min(1, ceiling.cpus),
    }
    return Limits(fields.run_timeout, memory, ceiling.max_output, ceiling.model_copy(update=own))


def _above_ceiling(asked: str, limit: str) -> ConfigError:
    return ConfigError(
        f"The request is above the server's ceiling: {asked}. The ceiling's {limit}. Ask for "
        "less, or have the server's operator raise it."
    )
