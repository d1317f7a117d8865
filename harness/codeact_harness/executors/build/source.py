"""The guest's source, read as files. The host never imports it."""

import functools
import hashlib
import importlib.util
from collections.abc import Mapping
from pathlib import Path


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


@functools.cache
def guest_source() -> Mapping[str, bytes]:
    """Every Python file that a guest may need, by its path below the import root."""
    files = {}
    for name in ("codeact_guest", "codeact_proto"):
        folder = package_folder(name)
        for path in sorted(folder.rglob("*.py")):
            if "_pb2" not in path.name:
                files[f"{name}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
    return files


def with_cloudpickle() -> dict[str, bytes]:
    """Under a name of ours, cloudpickle cannot clash with a version that the steps have."""
    own = (package_folder("cloudpickle") / "cloudpickle.py").read_bytes()
    return {**guest_source(), "codeact_guest/cloudpickle.py": own}


@functools.cache
def source_digest() -> str:
    return digest(guest_source())


def digest(files: Mapping[str, bytes]) -> str:
    total = hashlib.sha256()
    for name, content in sorted(files.items()):
        total.update(f"{name}\0{len(content)}\0".encode() + content)
    return total.hexdigest()[:16]
