"""Builds the image that a recipe describes, reusing the layers that exist."""

import io
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import docker
import docker.errors

from codeact_harness.common import logged
from codeact_harness.common.cache import building
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.build.pip_settings import build_settings
from codeact_harness.executors.build.recipe import DEBIAN_IMAGE, DEBIAN_SUITE, Layer, Recipe
from codeact_harness.executors.build.source import source_digest
from codeact_harness.executors.container.engine import ENGINE_ERRORS, explain

_BOOTSTRAPPED = f"codeact-debian-{DEBIAN_SUITE}"  # untagged, since Podman ignores an import's tag
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Committing a gigabyte takes longer than any other call.
_BUILD_TIMEOUT = 1800


def inspect(client: docker.APIClient, image: str) -> dict[str, Any] | None:
    try:
        return dict(client.inspect_image(image))
    except docker.errors.NotFound:
        return None


def find_or_pull(client: docker.APIClient, image: str, progress: Progress) -> dict[str, Any]:
    try:
        if details := inspect(client, image):
            return details
        _pull(client, image, progress)
        return dict(client.inspect_image(image))
    except ENGINE_ERRORS as error:
        raise ExecutorError(
            f"The engine does not have the image {image!r} and cannot pull it: {explain(error)}. "
            "Check the name, and `docker login` if it is private."
        ) from None


def _pull(client: docker.APIClient, image: str, progress: Progress) -> None:
    progress(f"pulling {image}")
    for event in client.pull(image, stream=True, decode=True):
        if "error" in event:
            raise docker.errors.DockerException(event["error"])


def build(client: docker.APIClient, recipe: Recipe, progress: Progress) -> dict[str, Any]:
    usual_timeout, client.timeout = client.timeout, _BUILD_TIMEOUT
    try:
        with building("image", progress):
            if not inspect(client, recipe.tag):
                progress(f"building {recipe.tag}; this happens once")
                _add_guest(client, recipe, _layers(client, recipe, progress), progress)
        return dict(client.inspect_image(recipe.tag))
    finally:
        client.timeout = usual_timeout


def _layers(client: docker.APIClient, recipe: Recipe, progress: Progress) -> str:
    below = None
    for layer in recipe.layers:
        if not inspect(client, layer.tag):
            if below is None:
                below = _debian(client, progress) if recipe.base == DEBIAN_IMAGE else recipe.base
            _install(client, below, layer, progress)
        below = layer.tag
    return recipe.layers[-1].tag


def _debian(client: docker.APIClient, progress: Progress) -> str:
    for image in (DEBIAN_IMAGE, _BOOTSTRAPPED):
        if inspect(client, image):
            return image
    try:
        _pull(client, DEBIAN_IMAGE, progress)
        return DEBIAN_IMAGE
    except ENGINE_ERRORS as error:
        if not shutil.which("mmdebstrap"):
            raise ExecutorError(
                f"Cannot pull {DEBIAN_IMAGE}: {explain(error)}. Give the engine a registry mirror, "
                "`docker load` that image, or install mmdebstrap so that codeact can make it."
            ) from None
    progress("the pull failed; making the base from Debian's packages instead")
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar"
        command = ["mmdebstrap", "--variant=minbase", DEBIAN_SUITE, archive]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode:
            raise _failure("Debian's base system", result.stderr.splitlines()[-12:])
        client.import_image_from_file(archive, _BOOTSTRAPPED, changes=[f"ENV {_PATH}"])
    return _BOOTSTRAPPED


def _install(client: docker.APIClient, below: str, layer: Layer, progress: Progress) -> None:
    """Run and commit a container. A build stage would keep the index password in its cache."""
    progress(f"installing {layer.title}")
    variables, authorities = build_settings()
    settings = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    files = {**layer.files, "settings.sh": settings.encode(), "ca.pem": authorities}
    container = client.create_container(
        below,
        entrypoint=["/bin/sh", "/codeact-build/install.sh"],
        command=[layer.action],
        user="0:0",
        use_config_proxy=False,
        # The host's network reaches whatever index the host's pip does.
        host_config=client.create_host_config(network_mode="host"),
    )["Id"]
    try:
        archive = _tar({f"codeact-build/{name}": content for name, content in files.items()})
        client.put_archive(container, "/", archive)
        output = client.attach(container, stream=True)
        client.start(container)
        last_lines: deque[str] = deque(maxlen=12)
        for piece in output:
            for line in piece.decode(errors="replace").splitlines():
                last_lines.append(line)
                if line.startswith(("Collecting", "Installing")):
                    progress(f"  {line.partition(' (from')[0][:100]}")
        if client.wait(container)["StatusCode"]:
            raise _failure(layer.title, last_lines)
        repository, tag = layer.tag.split(":")
        client.commit(container, repository, tag)
    finally:
        with logged("remove a build's container", *ENGINE_ERRORS):
            client.remove_container(container, force=True, v=True)


def _add_guest(client: docker.APIClient, recipe: Recipe, below: str, progress: Progress) -> None:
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
        decode=True,
    ):
        log += (event.get("stream") or event.get("error") or "").splitlines()
        if "error" in event:
            raise _failure("the guest", log[-12:])


def _failure(title: str, lines: Iterable[str]) -> ExecutorError:
    return ExecutorError(
        f"Installing {title} into the image failed. Check the names, and that pip and apt work on "
        "this machine: the build uses their index, proxy and CA settings. It ended with:\n"
        + "\n".join(f"  {line}" for line in lines)
    )


def _tar(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
