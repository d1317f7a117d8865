"""Builds the image that a recipe describes, reusing the layers that exist."""

import io
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import docker.auth
import docker.errors
import docker.utils

from codeact_harness.common import logged, logger
from codeact_harness.common.cache import building, cache_folder
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.build.pip_settings import build_settings
from codeact_harness.executors.build.recipe import DEBIAN_IMAGE, DEBIAN_SUITE, Layer, Recipe
from codeact_harness.executors.build.source import source_digest
from codeact_harness.executors.container import preflight
from codeact_harness.executors.container.engine import ENGINE_ERRORS, Client, explain

_BOOTSTRAPPED = f"codeact-debian-{DEBIAN_SUITE}"  # untagged, since Podman ignores an import's tag
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Committing a gigabyte takes longer than any other call.
_BUILD_TIMEOUT = 1800


def inspect(client: Client, image: str) -> dict[str, Any] | None:
    try:
        return dict(client.inspect_image(image))
    except docker.errors.NotFound:
        return None


def find_or_pull(
    client: Client, image: str, platform: str | None, progress: Progress
) -> dict[str, Any]:
    try:
        if details := _find(client, image, platform):
            return details
        _pull(client, image, platform, progress)
        details = dict(client.inspect_image(image))
    except ENGINE_ERRORS as error:
        raise ExecutorError(
            f"The engine does not have the image {image!r}{f' for {platform}' if platform else ''} "
            f"and cannot pull it: {explain(error)}. Check the name, and `docker login` if it is "
            "private."
        ) from None
    if not _find(client, image, platform):
        raise ExecutorError(f"The image {image!r} is not made for {platform}. Choose another.")
    return details


def _find(client: Client, image: str, platform: str | None) -> dict[str, Any] | None:
    details = inspect(client, image)
    fits = details and platform in (None, preflight.platform_of(details.get("Architecture")))
    return details if fits else None


def _pull(client: Client, image: str, platform: str | None, progress: Progress) -> None:
    """A login that is broken or has expired must not keep us from a public image."""
    progress(f"pulling {image}")
    registry, _ = docker.auth.resolve_repository_name(docker.utils.parse_repository_tag(image)[0])
    login = None
    problem = ""
    try:
        login = docker.auth.load_config().resolve_authconfig(registry)
    except Exception as error:  # for a missing helper, docker-py raises a TypeError
        logger.debug("no login for %s: %r", registry, error)
        problem = " (Docker's credential helper failed: see credsStore in its config.json)"
    errors = []
    logins: list[dict[str, Any]] = [login, {}] if login else [{}]
    for credentials in logins:
        try:
            options: dict[str, Any] = {"auth_config": credentials, "platform": platform}
            events = client.pull(image, stream=True, decode=True, **options)
            if not (failures := [event["error"] for event in events if "error" in event]):
                return
            errors += failures
        except docker.errors.APIError as error:
            errors.append(explain(error))
    raise docker.errors.DockerException(f"{errors[0]}{problem}")


def build(client: Client, recipe: Recipe, progress: Progress) -> dict[str, Any]:
    usual_timeout = client.timeout
    client.timeout = _BUILD_TIMEOUT
    try:
        with building("image", progress):
            if not inspect(client, recipe.tag):
                progress(f"building {recipe.tag}; this happens once")
                _add_guest(client, recipe, _layers(client, recipe, progress), progress)
        return dict(client.inspect_image(recipe.tag))
    finally:
        client.timeout = usual_timeout


def _layers(client: Client, recipe: Recipe, progress: Progress) -> str:
    below = None
    for layer in recipe.layers:
        if not inspect(client, layer.tag):
            if below is None:
                is_ours = recipe.base == DEBIAN_IMAGE
                below = _debian(client, recipe.platform, progress) if is_ours else recipe.base
            _install(client, below, layer, recipe.platform, progress)
        below = layer.tag
    return recipe.layers[-1].tag


def _debian(client: Client, platform: str | None, progress: Progress) -> str:
    own = preflight.platform_of(client.description.get("Architecture"))
    platform = platform or own
    for image in (DEBIAN_IMAGE, _BOOTSTRAPPED):
        if _find(client, image, platform):
            return image
    try:
        _pull(client, DEBIAN_IMAGE, platform, progress)
        return DEBIAN_IMAGE
    except ENGINE_ERRORS as error:
        if platform != own or not shutil.which("mmdebstrap"):
            other_way = (
                " With mmdebstrap installed, codeact can make it." if platform == own else ""
            )
            raise ExecutorError(
                f"Cannot pull {DEBIAN_IMAGE} for {platform}: {explain(error)}. Give the engine a "
                f"registry mirror, or `docker load` that image.{other_way}"
            ) from None
    progress("the pull failed; making the base from Debian's packages instead")
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar"
        command = ["mmdebstrap", "--variant=minbase", DEBIAN_SUITE, archive]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode:
            raise _failure("Debian's base system", result.stderr.splitlines())
        client.import_image_from_file(archive, _BOOTSTRAPPED, changes=[f"ENV {_PATH}"])
    return _BOOTSTRAPPED


def _install(
    client: Client, below: str, layer: Layer, platform: str | None, progress: Progress
) -> None:
    """Run and commit a container. A build stage would keep the index password in its cache."""
    progress(f"installing {layer.title}")
    variables, authorities = build_settings()
    variables = preflight.for_engine(variables, client.description)
    settings = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    files = {**layer.files, "settings.sh": settings.encode(), "ca.pem": authorities}
    archive = _tar({f"codeact-build/{name}": content for name, content in files.items()})
    # The host's network reaches whatever index the host's pip does.
    networks = (
        ["host", "default"] if preflight.has_host_network(client.description) else ["default"]
    )
    for network in networks:
        try:
            if (log := _run_and_commit(client, below, layer, platform, archive, network)) is None:
                return
            raise _failure(layer.title, log, preflight.on_loopback(variables))
        except docker.errors.APIError as error:
            # Enhanced Container Isolation refuses it, and the engine does not say so beforehand.
            if network == "default" or "network" not in explain(error).lower():
                raise


def _run_and_commit(
    client: Client, below: str, layer: Layer, platform: str | None, archive: bytes, network: str
) -> list[str] | None:
    """Return its output if it fails."""
    container = client.create_container(
        below,
        entrypoint=["/bin/sh", "/codeact-build/install.sh"],
        command=[layer.action],
        user="0:0",
        use_config_proxy=False,
        platform=platform,
        host_config=client.create_host_config(network_mode=network),
    )["Id"]
    try:
        client.put_archive(container, "/", archive)
        output = client.attach(container, stream=True)
        client.start(container)
        log = b"".join(output).decode(errors="replace").splitlines()
        if client.wait(container)["StatusCode"]:
            return log
        repository, tag = layer.tag.split(":")
        client.commit(container, repository, tag)
        return None
    finally:
        with logged("remove a build's container", *ENGINE_ERRORS):
            client.remove_container(container, force=True, v=True)


def _add_guest(client: Client, recipe: Recipe, below: str, progress: Progress) -> None:
    progress("adding the guest")
    log: list[str] = []
    for event in client.build(
        fileobj=io.BytesIO(_tar(recipe.context)),
        custom_context=True,
        tag=recipe.tag,
        buildargs={"BASE": below, "SOURCE_DIGEST": source_digest()},
        network_mode="none",
        use_config_proxy=False,
        forcerm=True,
        platform=recipe.platform,
        decode=True,
    ):
        log += (event.get("stream") or event.get("error") or "").splitlines()
        if "error" in event:
            raise _failure("the guest", log)


def _failure(title: str, log: Sequence[str], on_loopback: Sequence[str] = ()) -> ExecutorError:
    path = cache_folder() / "build.log"
    path.write_text("\n".join([*log, ""]))
    remedy = (
        "Check the names, and that pip and apt work on this machine: the build uses their index, "
        "proxy and CA settings."
    )
    if any("exec format error" in line for line in log):
        remedy = (
            "The engine cannot run programs of that platform. Install qemu-user-static where it "
            "runs, or build on such a machine."
        )
    elif on_loopback:
        remedy += (
            f" {', '.join(on_loopback)} points at this machine's loopback, which an engine that is "
            "rootless, remote, in a virtual machine or under userns-remap cannot reach."
        )
    return ExecutorError(
        f"Installing {title} into the image failed. {remedy} Its output is in {path}, and ends:\n"
        + "\n".join(f"  {line}" for line in log[-12:])
    )


def _tar(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
