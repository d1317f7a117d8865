"""What goes into an image, and the tags that follow from it. A tag is a hash of all its inputs."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from codeact_harness.errors import ConfigError
from codeact_harness.executors.build.source import digest, guest_source, package_folder

DEBIAN_SUITE = "trixie"
DEBIAN_IMAGE = f"debian:{DEBIAN_SUITE}-slim"

_DEBIAN_PACKAGE = r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[\w.+:~-]*\w)?"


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


def check_system_packages(packages: Iterable[str]) -> tuple[str, ...]:
    """Refuse what apt would read as an option, a path or a removal."""
    if isinstance(packages, str) or not isinstance(packages, Iterable):
        raise ConfigError('system_packages must be a list: system_packages=["gcc", "graphviz"].')
    names = tuple(one.strip().lower() if isinstance(one, str) else one for one in packages)
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(_DEBIAN_PACKAGE, name, re.ASCII)):
            raise ConfigError(
                f'{name!r:.80} is not a Debian package. Write one name, or "name=version".'
            )
    return names


def plan_image(
    base: str,
    *,
    data_stack: bool,
    packages: Sequence[str],
    system_packages: Sequence[str] = (),
    platform: str | None = None,
) -> Recipe:
    """Plan an image on `base`, which is `DEBIAN_IMAGE` or the id of a user's image."""
    steps = [("Python and gRPC", "python", _image_file("supervisor.lock"))]
    if data_stack:
        steps.append(("programs and fonts", "tools", _image_file("data.debian")))
        steps.append(("the data packages", "locked", _image_file("data.lock")))
    if system_packages:  # first, since pip may need them to build
        names = "\n".join(sorted(system_packages)).encode()
        steps.append(("your system packages", "system", names))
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


@functools.cache
def data_packages() -> tuple[frozenset[str], frozenset[str]]:
    """The names of those that were chosen, and of those that only came along."""
    chosen, locked = (
        frozenset(re.findall(r"(?m)^[\w.-]+", _image_file(name).decode().replace("_", "-")))
        for name in ("data.in", "data.lock")
    )
    return chosen, locked - chosen


def _image_file(name: str) -> bytes:
    # A checkout made on Windows may have CRLF, which sh does not accept.
    return (package_folder("codeact_guest") / "image" / name).read_bytes().replace(b"\r\n", b"\n")
