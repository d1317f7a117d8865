"""Fetches packages for Pyodide on the host. It takes only wheels, so none of their code runs."""

import hashlib
import html
import http.client
import os
import re
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from codeact_harness.common import trust
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.pip_settings import run_pip
from codeact_harness.executors.build.source import digest
from codeact_harness.executors.pyodide.install import VERSION, lock_file


def packages_folder(requirements: Sequence[str], runtime: Path, progress: Progress) -> Path:
    key = digest(dict.fromkeys(requirements, b""))
    return cached(
        f"pyodide/{VERSION}/packages-{key}",
        lambda folder: _fetch(requirements, folder, runtime, progress),
        progress,
    )


def archives(folder: Path) -> list[dict[str, str]]:
    """What runner.js is to unpack. Pyodide ships shared libraries as zip files."""
    return [
        *(
            {"path": str(path), "format": "zip", "folder": "/usr/lib"}
            for path in folder.glob("*.zip")
        ),
        *({"path": str(path), "format": "wheel"} for path in sorted(folder.glob("*.whl"))),
    ]


def installed(folder: Path) -> list[str]:
    return sorted("==".join(path.name.split("-")[:2]).lower() for path in folder.glob("*.whl"))


def _fetch(requirements: Sequence[str], folder: Path, runtime: Path, progress: Progress) -> None:
    progress(f"fetching {', '.join(requirements)} for Pyodide; this happens once")
    lock = lock_file(runtime)
    mirror = _mirror(runtime)
    builds = {canonicalize_name(name): build for name, build in lock["packages"].items()}
    with tempfile.NamedTemporaryFile("w", suffix=".html") as page:
        # With Pyodide's own builds as links, pip resolves across both sources and checks hashes.
        for build in builds.values():
            if build["file_name"].endswith("wasm32.whl"):
                link = f"{mirror}{urllib.parse.quote(build['file_name'])}#sha256={build['sha256']}"
                page.write(f'<a href="{html.escape(link)}">wheel</a>\n')
        page.flush()
        problem = _download([*requirements, "--find-links", page.name], folder, lock["info"])
    if problem:
        progress("trying the package index alone")
        for path in folder.iterdir():
            path.unlink()
        if _download(requirements, folder, lock["info"]):
            raise ExecutorError(
                f"Cannot get {', '.join(requirements)} for Pyodide. Each must be pure Python or "
                'have a wasm build; otherwise use executor="container". If Pyodide\'s builds are '
                f"out of reach, set CODEACT_PYODIDE_MIRROR. pip said:\n{problem}"
            )
    _add_dependencies(folder, builds, mirror)


def _download(arguments: Sequence[str], folder: Path, info: dict[str, str]) -> str:
    """Return what went wrong, if anything."""
    platform = f"pyemscripten_{info['abi_version']}_{info['arch']}"
    command = [
        *("download", "--retries", "1", "--only-binary", ":all:", "--platform", platform),
        *("--implementation", "cp", "--python-version", info["python"], "--dest", str(folder)),
    ]
    return run_pip([*command, *arguments], folder)


def _add_dependencies(folder: Path, builds: dict[Any, Any], mirror: str) -> None:
    """Pyodide's builds may need shared libraries, which their own metadata does not name."""
    present = {canonicalize_name(path.name.partition("-")[0]) for path in folder.iterdir()}
    waiting = [build for build in builds.values() if (folder / build["file_name"]).exists()]
    while waiting:
        for name in set(map(canonicalize_name, waiting.pop()["depends"])) - present:
            present.add(name)
            build = builds[name]
            waiting.append(build)
            (folder / build["file_name"]).write_bytes(_checked(mirror, build))


def _checked(mirror: str, build: dict[str, str]) -> bytes:
    name = build["file_name"]
    context = trust.client_context(trust.extra_authorities())
    remedy = "Check the network, or set CODEACT_PYODIDE_MIRROR."
    try:
        with urllib.request.urlopen(
            mirror + urllib.parse.quote(name), timeout=60, context=context
        ) as reply:
            data: bytes = reply.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ExecutorError(f"Cannot fetch {name}: {error}. {remedy}") from None
    if hashlib.sha256(data).hexdigest() != build["sha256"]:
        raise ExecutorError(f"The fetched {name} does not match Pyodide's hash for it. {remedy}")
    return data


def _mirror(runtime: Path) -> str:
    if mirror := os.environ.get("CODEACT_PYODIDE_MIRROR"):
        return mirror.rstrip("/") + "/"
    # Wherever the pinned Pyodide would itself look.
    default = re.search(
        r"`(https://[^`$]*/v)\$\{\w+\}(/full/)`", (runtime / "pyodide.mjs").read_text()
    )
    assert default is not None
    return f"{default[1]}{VERSION}{default[2]}"
