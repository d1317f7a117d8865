"""Fetches the pinned Pyodide, and prepares the guest for it."""

import functools
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from codeact_harness.common.trust import extra_authorities
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.source import (
    digest,
    guest_source,
    package_folder,
    with_cloudpickle,
)
from codeact_harness.executors.pyodide import command
from codeact_proto import HOME

VERSION = "314.0.8"
_SHA256 = {
    "pyodide.mjs": "1bb8cc14f9405aaa7cd4e00c12edd0a8539de9cc026618d6ee5a9663f367dc70",
    "pyodide.asm.mjs": "22514b8be6980e28a02c8b1d6387ce8dfe666fc4edf8d547cff5dce29ff4d972",
    "pyodide.asm.wasm": "e14d49ceca9b4a0e274ea918f3a898de2d3880b6e5573a6cfe1a2267ecc70329",
    "python_stdlib.zip": "2bd3394a145bfbbe5bbc9d9d6ab9136abbb986c6fef6c142b3a2962227aa5c28",
    "pyodide-lock.json": "5dc2fc119108bc148c7457dc86e7675b5c87e1cafd420b9c34c1eaef7b36c010",
}
_TIMEOUT = 900


def deno() -> str:
    try:
        from deno import find_deno_bin

        return str(find_deno_bin())
    except (ImportError, FileNotFoundError):
        raise ExecutorError(
            'Deno is missing. Run `pip install deno`, or use executor="container".'
        ) from None


def runtime_folder(progress: Progress) -> Path:
    return cached(f"pyodide/{VERSION}/runtime", lambda folder: _fetch(folder, progress), progress)


def guest_folder(runtime: Path, progress: Progress) -> Path:
    """It lies beside the runtime, where runner.js expects that."""
    return cached(
        f"pyodide/{VERSION}/guest-{_guest_key()}",
        lambda folder: _prepare(folder, runtime, progress),
        progress,
    )


@functools.cache
def lock_file(runtime: Path) -> dict[str, Any]:
    return dict(json.loads((runtime / "pyodide-lock.json").read_bytes()))


def settings(runtime: Path) -> dict[str, Any]:
    return {"pyodide": lock_file(runtime)["info"], "home": HOME}


def _fetch(folder: Path, progress: Progress) -> None:
    """Deno is the npm client, so a company's .npmrc and proxy apply."""
    progress(f"fetching Pyodide {VERSION} (about 6 MB); this happens once")
    with tempfile.TemporaryDirectory() as work:
        shutil.copy(package_folder("codeact_guest") / "wasm/deno.lock", work)
        environment = {**os.environ, **command.ENVIRONMENT, "DENO_DIR": work}
        environment.setdefault("DENO_TLS_CA_STORE", "system,mozilla")
        if authorities := extra_authorities():
            Path(work, "ca.pem").write_bytes(authorities)
            environment.setdefault("DENO_CERT", f"{work}/ca.pem")
        fetch = [
            deno(),
            "cache",
            "--no-config",
            "--lock=deno.lock",
            "--frozen",
            f"npm:pyodide@{VERSION}",
        ]
        problem = _run(fetch, environment, work)
        package = next(Path(work).glob(f"npm/**/pyodide/{VERSION}"), None)
        if problem or package is None:
            raise ExecutorError(
                "Cannot fetch Pyodide from the npm registry. Check the network; a mirror goes in "
                f"NPM_CONFIG_REGISTRY or ~/.npmrc. Deno said: {problem}"
            )
        progress("checking its integrity")
        for name, expected in _SHA256.items():
            data = (package / name).read_bytes()
            if hashlib.sha256(data).hexdigest() != expected:
                raise ExecutorError(
                    f"The fetched {name} is not the pinned one. Check your npm mirror."
                )
            (folder / name).write_bytes(data)


def _prepare(folder: Path, runtime: Path, progress: Progress) -> None:
    progress("making Pyodide's memory snapshot; this happens once")
    for name, content in _scripts().items():
        (folder / name).write_bytes(content)
    with zipfile.ZipFile(folder / "library.zip", "w", zipfile.ZIP_DEFLATED) as library:
        for name, content in with_cloudpickle().items():
            library.writestr(name, content)
        # Pyodide has no time zones of its own, and values may carry one.
        zones = package_folder("tzdata")
        for path in zones.rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                library.writestr(path.relative_to(zones.parent).as_posix(), path.read_bytes())

    options = {**settings(runtime), "makeSnapshot": True}
    snapshot = folder / "snapshot.bin"
    arguments = command.command(deno(), folder / "runner.js", [runtime, folder], 1 << 30, options)
    arguments.insert(2, f"--allow-write={snapshot.name}")
    if problem := _run(arguments, command.ENVIRONMENT, str(folder)):
        snapshot.unlink(missing_ok=True)
        progress(f"there will be no snapshot, so each start takes a few seconds: {problem}")


def _run(arguments: list[str], environment: dict[str, str], folder: str) -> str:
    """Return what went wrong, if anything."""
    try:
        result = subprocess.run(
            arguments, env=environment, cwd=folder, input=b"", capture_output=True, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    said = result.stderr.decode(errors="replace").strip()[-600:]
    return (re.sub(r"//[^/@\s]*@", "//***@", said) or "it failed") if result.returncode else ""


def _scripts() -> dict[str, bytes]:
    return {
        path.name: path.read_bytes()
        for path in (package_folder("codeact_guest") / "wasm").glob("*.js")
    }


@functools.cache
def _guest_key() -> str:
    names = "cloudpickle", "deno", "tzdata"
    versions = {name: importlib.metadata.version(name).encode() for name in names}
    return digest({**guest_source(), **_scripts(), **versions})
