"""The places where a guest can run."""

from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors.auto import Auto
from codeact_harness.executors.base import Executor
from codeact_harness.executors.container import Container
from codeact_harness.executors.pyodide import Pyodide

_BY_NAME: dict[str, type[Executor]] = {"auto": Auto, "container": Container, "pyodide": Pyodide}


def as_executor(executor: str | Executor) -> Executor:
    if isinstance(executor, Executor):
        return executor
    if not isinstance(executor, str):
        raise ConfigError(
            f'executor must be a name such as "container", or Container(...), not {executor!r:.60}.'
        )
    if executor.strip().lower() not in _BY_NAME:
        hint = 'Did you mean "container"?' if executor.lower() in ("docker", "podman") else None
        raise ConfigError(
            f"There is no executor {executor!r}. {hint or suggest(executor, _BY_NAME)}"
        )
    return _BY_NAME[executor.strip().lower()]()
