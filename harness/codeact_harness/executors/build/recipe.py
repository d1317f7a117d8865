"""What goes into an image, and the tags that follow from it. A tag is a hash of all its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from codeact_harness.executors.build.source import digest, guest_source, package_folder

DEBIAN_SUITE = "trixie"
DEBIAN_IMAGE = f"debian:{DEBIAN_SUITE}-slim"


@dataclass(frozen=True)
class Layer:
    """One run of install.sh on top of the layer before."""

    tag: str
    title: str
    action: str
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Recipe:
    tag: str
    base: str
    layers: Sequence[Layer]
    context: Mapping[str, bytes]
    platform: str | None = None
    """By default, the engine's own."""


def plan_image(
    base: str, *, data_stack: bool, packages: Sequence[str], platform: str | None = None
) -> Recipe:
    """Plan an image on `base`, which is `DEBIAN_IMAGE` or the id of a user's image."""
    steps = [("Python and gRPC", "python", _image_file("supervisor.lock"))]
    if data_stack:
        steps.append(("the data packages", "locked", _image_file("data.lock")))
    if packages:
        steps.append(("your packages", "packages", "\n".join(sorted(packages)).encode()))

    layers = []
    below = f"{base} {platform}" if platform else base
    for title, action, requirements in steps:
        files = {"install.sh": _image_file("install.sh"), "requirements.txt": requirements}
        below = f"codeact-layer:{digest({**files, action: below.encode()})}"
        layers.append(Layer(below, title, action, files))

    context = {f"guest/{name}": content for name, content in guest_source().items()}
    context["Dockerfile"] = _image_file("Dockerfile")
    tag = f"codeact-executor:{digest({**context, 'base': below.encode()})}"
    return Recipe(tag, base, layers, context, platform)


def _image_file(name: str) -> bytes:
    # A checkout made on Windows may have CRLF, which sh does not accept.
    return (package_folder("codeact_guest") / "image" / name).read_bytes().replace(b"\r\n", b"\n")
