"""The container executor. docker and h2 are imported only when it is first used."""

from __future__ import annotations

import contextlib
import platform as this_machine
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from codeact_harness.errors import CodeActError, ConfigError, ExecutorError, suggest
from codeact_harness.executors.base import Capabilities, Executor, Guest, Progress, to_stderr
from codeact_harness.executors.build.pip_settings import check_requirements
from codeact_harness.executors.build.recipe import (
    DEBIAN_IMAGE,
    Recipe,
    check_system_packages,
    plan_image,
)
from codeact_harness.executors.container import preflight, spec
from codeact_harness.executors.linux import rules
from codeact_harness.identity import ID_LABEL, Identity
from codeact_harness.policy import PathGrant, Policy, as_copies

if TYPE_CHECKING:
    from codeact_harness.executors.container.engine import Client

_VARIANTS = ("data", "slim")


@dataclass(frozen=True, kw_only=True)
class Container(Executor):
    """Runs each sandbox in a new container, on Docker or Podman.

        CodeAct(executor=Container(packages=["polars"]))

    Args:
        variant: "data" has pandas and its kin. "slim" has the standard library alone.
        packages: pip requirements to add to the image.
        system_packages: Debian packages to add. They are installed first, and lose any setuid bit.
        image: Your own image, in place of a variant. It needs Python 3.11 or later with pip, or apt
            to install them.
        host: The engine's address, in place of `DOCKER_HOST`. One like "ssh://me@box" needs the
            `ssh` extra.
        runtime: One of the engine's runtimes, such as "runsc" for gVisor. One that the engine lacks
            or would ignore is an error.
        platform: Such as "linux/arm64", to build for other machines. The engine must be able to
            emulate them.
    """

    variant: Literal["data", "slim"] = "data"
    packages: Sequence[str] = ()
    system_packages: Sequence[str] = ()
    image: str | None = None
    host: str | None = None
    runtime: str | None = None
    platform: str | None = None

    def __post_init__(self) -> None:
        if self.variant not in _VARIANTS:
            hint = suggest(str(self.variant), _VARIANTS)
            raise ConfigError(f"There is no image variant {self.variant!r}. {hint}")
        object.__setattr__(self, "packages", check_requirements(self.packages))
        object.__setattr__(self, "system_packages", check_system_packages(self.system_packages))
        if self.platform is not None:
            object.__setattr__(self, "platform", preflight.check_platform(self.platform))

    @property
    def capabilities(self) -> Capabilities:
        # Under gVisor a fork takes longer than most steps.
        return Capabilities(checkpoints=not rules.is_gvisor(self.runtime))

    def build(self, progress: Progress = to_stderr) -> str:
        """Build the image now, and not on first use. Return its tag.

        Args:
            progress: It is called with each line of progress.

        Raises:
            ExecutorError: There is no engine, or a package cannot be installed.
        """
        with self._engine() as client, client:
            return self._image(client, progress)[0]

    def tag(self, name: str) -> str:
        from docker.utils import parse_repository_tag

        image = self.build()
        with self._engine() as client, client:
            client.tag(image, *parse_repository_tag(name))
        return name

    def start(
        self, policy: Policy, grants: Sequence[PathGrant], identity: Identity | None
    ) -> Guest:
        from codeact_harness.executors.container.guest import ContainerGuest
        from codeact_harness.executors.container.sweep import sweep_if_due

        with self._engine() as client:
            if not client.is_local:
                grants = as_copies(grants, "the engine is remote")
            body = self._spec(policy, grants, client)
            if identity:
                body["Labels"] |= {ID_LABEL: identity.id, **identity.prefixed_labels}
            sweep_if_due(client, self.host)
            return ContainerGuest(client, body, policy, grants)

    def describe(self, policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
        return rules.describe(policy, grants)

    def checks(self) -> dict[str, Callable[[], str]]:
        def engine() -> str:
            with self._engine() as client, client:
                info = client.description
            if problem := preflight.obstacle(info, podman=client.is_podman):
                raise ExecutorError(problem)
            warnings = "".join(f" {warning}" for warning in info.get("Warnings") or ())
            return (
                f"version {info.get('ServerVersion')}, cgroup v{info.get('CgroupVersion', 1)}, "
                f"runtimes: {', '.join(info.get('Runtimes') or ())}.{warnings}"
            )

        def image() -> str:
            if self.image is None and (obstacle := self.obstacle()):
                raise ExecutorError(obstacle)
            return self.build()

        return {"engine": engine, "image": image}

    def obstacle(self) -> str | None:
        """Why a guest cannot start without further set-up, and what to do about it."""
        from codeact_harness.executors.container import engine, image

        try:
            with self._engine() as client, client:
                if problem := preflight.obstacle(client.description, podman=client.is_podman):
                    return f"the container engine cannot be used. {problem}"
                if image.inspect(client, self._plan(DEBIAN_IMAGE).tag):
                    return None
        except CodeActError as error:
            how = "start Docker"
            if isinstance(error, engine.AccessDenied):
                how = "fix the socket's permissions"
            elif isinstance(error, engine.NotListening):
                how = f"run {engine.start_podman()}"
            elif isinstance(error, ConfigError):
                return f"the container engine cannot be reached. {error}"
            return f"no container engine answered; for the container, {how} and run `codeact build`"
        return "the container's image is not built; to get it, run `codeact build`"

    def _plan(self, base: str) -> Recipe:
        data_stack = self.image is None and self.variant == "data"
        return plan_image(
            base,
            data_stack=data_stack,
            packages=self.packages,
            system_packages=self.system_packages,
            platform=self.platform,
        )

    def _spec(self, policy: Policy, grants: Sequence[PathGrant], client: Client) -> dict[str, Any]:
        image, details = self._image(client, to_stderr)
        _check_architecture(client, image, details)
        # On a Mac the socket is local too, and the engine's user is another machine's.
        shares_limit = client.is_local and sys.platform == "linux"
        own_tasks = resource.getrlimit(resource.RLIMIT_NPROC)[1] if shares_limit else -1
        return spec.container_spec(
            policy,
            grants,
            image,
            runtime=self.runtime,
            podman=client.is_podman,
            most_tasks=preflight.most_tasks(
                client.description if client.is_podman else {}, own_tasks
            ),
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
            details = image.find_or_pull(client, self.image, self.platform, progress)
            has_guest = "codeact.source" in (details["Config"].get("Labels") or {})
            if has_guest and not (self.packages or self.system_packages):
                return self.image, details
            base = details["Id"]
        plan = self._plan(base)
        return plan.tag, image.inspect(client, plan.tag) or image.build(client, plan, progress)


def _check_architecture(client: Client, image: str, details: dict[str, Any]) -> None:
    """Under emulation there can be no seccomp filter. The engine is asked only in case of doubt."""
    found = preflight.platform_of(details.get("Architecture"))
    if client.is_local and found == preflight.platform_of(this_machine.machine()):
        return
    if found != (own := preflight.platform_of(client.description.get("Architecture"))):
        raise ExecutorError(
            f"The image {image} is for {found}, and the engine runs {own}. A guest cannot be "
            f"confined under emulation: leave `platform` unset, or use an image for {own}."
        )
