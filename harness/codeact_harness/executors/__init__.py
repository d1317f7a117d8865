"""The places where a guest can run."""

from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors.auto import Auto
from codeact_harness.executors.base import Executor, Guest, to_stderr
from codeact_harness.executors.bubblewrap import Bubblewrap
from codeact_harness.executors.build.source import digest, source_digest
from codeact_harness.executors.container import Container
from codeact_harness.executors.kubernetes import Kubernetes
from codeact_harness.executors.kubernetes.manifests import manifests, server_manifests
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.executors.remote import Remote

BY_NAME: dict[str, type[Executor]] = {
    "auto": Auto,
    "bubblewrap": Bubblewrap,
    "container": Container,
    "kubernetes": Kubernetes,
    "pyodide": Pyodide,
    "remote": Remote,
}


def as_executor(executor: str | Executor) -> Executor:
    if isinstance(executor, Executor):
        return executor
    if not isinstance(executor, str):
        raise ConfigError(
            f'executor must be a name such as "container", or Container(...), not {executor!r:.60}.'
        )
    if executor.strip().lower() not in BY_NAME:
        meant = {
            "docker": "container",
            "podman": "container",
            "k8s": "kubernetes",
            "bwrap": "bubblewrap",
        }
        hint = executor.lower() in meant and f'Did you mean "{meant[executor.lower()]}"?'
        raise ConfigError(
            f"There is no executor {executor!r}. {hint or suggest(executor, BY_NAME)}"
        )
    return BY_NAME[executor.strip().lower()]()
