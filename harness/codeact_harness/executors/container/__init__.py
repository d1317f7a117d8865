"""The container executor. docker and grpc are imported only when it is first used."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from codeact_harness.errors import ConfigError, ExecutorError, suggest
from codeact_harness.executors.base import Capabilities, Executor, Guest, Progress, to_stderr
from codeact_harness.executors.build.pip_settings import check_requirements
from codeact_harness.executors.build.recipe import DEBIAN_IMAGE, Recipe, plan_image
from codeact_harness.executors.container import spec
from codeact_harness.executors.linux import rules
from codeact_harness.policy import PathGrant, Policy, as_copies

if TYPE_CHECKING:
    from codeact_harness.executors.container.engine import Client

_VARIANTS = ("data", "slim")
_UNIX_SOCKET = "http+docker://localhost"  # docker-py's name for any of them


@dataclass(frozen=True, kw_only=True)
class Container(Executor):
    """Runs each sandbox in a new container of a Docker-compatible engine."""

    variant: Literal["data", "slim"] = "data"
    """The data variant has pandas and its kin; slim has the standard library alone."""
    packages: Sequence[str] = ()
    """pip requirements to add to the image."""
    image: str | None = None
    """Your own image, in place of a variant. The guest is added on top, unless it has one."""
    host: str | None = None
    """The engine's address, in place of DOCKER_HOST and the Docker context."""
    runtime: str | None = None
    """One of the engine's runtimes, such as "runsc" for gVisor."""

    def __post_init__(self) -> None:
        if self.variant not in _VARIANTS:
            hint = suggest(str(self.variant), _VARIANTS)
            raise ConfigError(f"There is no image variant {self.variant!r}. {hint}")
        object.__setattr__(self, "packages", check_requirements(self.packages))

    @property
    def capabilities(self) -> Capabilities:
        # Under gVisor a fork takes longer than most steps.
        return Capabilities(checkpoints=not rules.is_gvisor(self.runtime))

    def build(self, progress: Progress = to_stderr) -> str:
        with self._engine() as client, client:
            return self._image(client, progress)[0]

    def tag(self, name: str) -> str:
        from docker.utils import parse_repository_tag

        image = self.build()
        with self._engine() as client, client:
            client.tag(image, *parse_repository_tag(name))
        return name

    def start(self, policy: Policy, grants: Sequence[PathGrant] = ()) -> Guest:
        from codeact_harness.executors.container.guest import ContainerGuest
        from codeact_harness.executors.container.sweep import sweep_if_due

        with self._engine() as client:
            if client.base_url != _UNIX_SOCKET:
                grants = as_copies(grants, "the engine is remote")
            body = self._spec(policy, grants, client)
            sweep_if_due(client, self.host)
            return ContainerGuest(client, body, policy, grants)

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        return rules.describe(policy, grants)

    def checks(self) -> dict[str, Callable[[], str]]:
        def engine() -> str:
            with self._engine() as client, client:
                info = client.info()
            warnings = "".join(f" {warning}" for warning in info.get("Warnings") or ())
            return (
                f"version {info.get('ServerVersion')}, cgroup v{info.get('CgroupVersion', 1)}, "
                f"runtimes: {', '.join(info.get('Runtimes') or ())}.{warnings}"
            )

        def image() -> str:
            if self.image is None and (obstacle := self._obstacle()):
                raise ExecutorError(obstacle)
            return self.build()

        return {"engine": engine, "image": image}

    def _obstacle(self) -> str | None:
        """Why a guest cannot start without further set-up, and what to do about it."""
        from codeact_harness.executors.container import engine, image

        try:
            with self._engine() as client, client:
                if image.inspect(client, self._plan(DEBIAN_IMAGE).tag):
                    return None
        except ExecutorError as error:
            is_denied = isinstance(error, engine.AccessDenied)
            how = "fix the socket's permissions" if is_denied else "start Docker"
            return f"no container engine answered; for the container, {how} and run `codeact build`"
        return "the container's image is not built; to get it, run `codeact build`"

    def _plan(self, base: str) -> Recipe:
        data_stack = self.image is None and self.variant == "data"
        return plan_image(base, data_stack=data_stack, packages=self.packages)

    def _spec(self, policy: Policy, grants: Sequence[PathGrant], client: Client) -> dict[str, Any]:
        image, details = self._image(client, to_stderr)
        return spec.container_spec(
            policy,
            grants,
            image,
            runtime=self.runtime,
            podman=client.is_podman,
            resolves_localhost=self.image is None,
            volumes=list(details["Config"].get("Volumes") or ()),
        )

    @contextlib.contextmanager
    def _engine(self) -> Iterator[Client]:
        """A client, which is the caller's to close unless the block fails."""
        from codeact_harness.executors.container import engine

        with contextlib.ExitStack() as on_failure:
            client = engine.connect(self.host)
            on_failure.callback(client.close)
            try:
                yield client
            except engine.ENGINE_ERRORS as error:
                raise ExecutorError(
                    f"The container engine failed: {engine.explain(error)}. "
                    "Check that `docker info` works and that its disk is not full."
                ) from error
            on_failure.pop_all()

    def _image(self, client: Client, progress: Progress) -> tuple[str, dict[str, Any]]:
        from codeact_harness.executors.container import image

        base = DEBIAN_IMAGE
        if self.image is not None:
            details = image.find_or_pull(client, self.image, progress)
            if "codeact.source" in (details["Config"].get("Labels") or {}) and not self.packages:
                return self.image, details
            base = details["Id"]
        plan = self._plan(base)
        return plan.tag, image.inspect(client, plan.tag) or image.build(client, plan, progress)
