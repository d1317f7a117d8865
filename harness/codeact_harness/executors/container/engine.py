"""Finds a container engine and connects to it. Run as a module, it checks that one answers."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import docker
import docker.context
import docker.errors
import docker.utils

from codeact_harness.errors import CodeActError, ExecutorError, require

# requests' errors, which docker-py lets through, are OSErrors.
ENGINE_ERRORS = (docker.errors.DockerException, OSError)

_DEFAULT_SOCKET = "/var/run/docker.sock"
_PING_TIMEOUT = 10
# An engine that is starting dozens of containers answers slowly.
_CALL_TIMEOUT = 120


class AccessDenied(ExecutorError):
    """An engine is there, and this user may not reach it."""


class NotListening(ExecutorError):
    """Podman is installed, and its socket is off."""


class Client(docker.APIClient):
    is_podman: bool
    address: str

    @property
    def is_local(self) -> bool:
        return "unix://" in self.address

    @property
    def description(self) -> dict[str, Any]:
        """`info`, which is slow, as it was when this process first asked."""
        if self.address not in _descriptions:
            _descriptions[self.address] = self.info()
        return _descriptions[self.address]

    def _set_auth_headers(self, headers: object) -> None:
        """Our builds pull nothing. docker-py would ask every helper, and send every password."""


_descriptions: dict[str, dict[str, Any]] = {}


def connect(host: str | None = None) -> Client:
    """Return a client for the first endpoint that answers."""
    failures = {}
    for endpoint in _endpoints(host):
        try:
            return _ping(endpoint)
        except ENGINE_ERRORS as error:
            failures[endpoint["base_url"].removeprefix("http+")] = _root_cause(error)
    tried = "; ".join(f"{url} ({_reason(cause)})" for url, cause in failures.items())
    problem = f"No container engine answered. Tried: {tried}."
    if any(isinstance(cause, PermissionError) for cause in failures.values()):
        raise AccessDenied(
            f"{problem} Add your user to the socket's group (`sudo usermod -aG docker $USER`, then "
            "log in again), or use a rootless engine."
        )
    if "ssh://" in tried:
        raise ExecutorError(
            f"{problem} Check that `ssh` logs in there without a prompt, and can run `docker info`."
        )
    if shutil.which("podman") and (not shutil.which("docker") or "podman" in tried):
        raise NotListening(f"{problem} Podman is installed, so start its socket: {start_podman()}.")
    raise ExecutorError(
        f"{problem} Install and start Docker or Podman, or point DOCKER_HOST at one that is "
        "running."
    )


def start_podman() -> str:
    if sys.platform == "darwin":
        return "`podman machine start`"
    return f"`systemctl {'--user ' if os.geteuid() else ''}enable --now podman.socket`"


def _endpoints(host: str | None) -> list[dict[str, Any]]:
    """An endpoint that the user chose is the only one tried."""
    try:
        environment = {**os.environ, **({"DOCKER_HOST": host} if host else {})}
        if environment.get("DOCKER_HOST"):
            return [dict(docker.utils.kwargs_from_env(environment=environment))]
        name = os.environ.get("DOCKER_CONTEXT") or None
        context = docker.context.ContextAPI.get_context(name)
    except ENGINE_ERRORS as error:
        raise ExecutorError(f"Cannot read Docker's client settings: {error}") from None
    if context is None and name:
        raise ExecutorError(
            f"DOCKER_CONTEXT names {name!r}, which does not exist. See `docker context ls`."
        )
    if context is not None and context.Name != "default":
        return [{"base_url": context.Host, "tls": context.TLSConfig or False}]

    user_run = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    others = [
        f"{user_run}/docker.sock",
        str(Path.home() / ".docker/run/docker.sock"),
        "/run/codeact/docker.sock",  # the private engine of `make executor`
        f"{user_run}/podman/podman.sock",
        "/run/podman/podman.sock",
    ]
    sockets = list(filter(os.path.exists, [_DEFAULT_SOCKET, *others])) or [_DEFAULT_SOCKET]
    return [{"base_url": f"unix://{path}"} for path in sockets]


def _ping(endpoint: dict[str, Any]) -> Client:
    options = {**endpoint, "use_ssh_client": endpoint["base_url"].startswith("ssh://")}
    if options["use_ssh_client"]:
        require("paramiko", extra="ssh")  # docker-py imports it even to run the ssh program
    # docker-py's own negotiation asks /version, for which the engine runs three programs.
    with docker.APIClient(**options, version="1.41") as probe:
        reply = probe.get(f"{probe.base_url}/_ping", timeout=_PING_TIMEOUT)
        reply.raise_for_status()
    version = reply.headers.get("API-Version", "auto")
    client = Client(**options, version=version, timeout=_CALL_TIMEOUT)
    client.is_podman = "Libpod-API-Version" in reply.headers
    client.address = endpoint["base_url"]
    return client


def _root_cause(error: BaseException) -> BaseException:
    cause: BaseException | None = error
    while cause and not (isinstance(cause, OSError) and cause.errno and cause.strerror):
        cause = cause.__cause__ or cause.__context__
    return cause or error


def _reason(cause: BaseException) -> str:
    return (getattr(cause, "strerror", None) or "").lower() or explain(cause)


def explain(error: BaseException) -> str:
    """The engine's own words, without the HTTP request around them."""
    return str(getattr(error, "explanation", None) or error)


if __name__ == "__main__":
    try:
        connect().close()
    except CodeActError as error:
        sys.exit(str(error))
