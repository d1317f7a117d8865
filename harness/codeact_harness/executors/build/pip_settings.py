"""What a build takes from the host: requirements, and the index, proxy and CA settings."""

import ast
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from codeact_harness.common.trust import CA_VARIABLES
from codeact_harness.errors import ConfigError, ExecutorError

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def check_requirements(packages: Iterable[str]) -> tuple[str, ...]:
    """Refuse what pip would read as an option, or as a path on the host."""
    if isinstance(packages, str) or not isinstance(packages, Iterable):
        raise ConfigError('packages must be a list: packages=["polars", "duckdb==1.4.0"].')
    packages = tuple(packages)
    for package in packages:
        try:
            Requirement(package)
        except (InvalidRequirement, TypeError):
            raise ConfigError(
                f'{package!r:.80} is not a requirement. Write a name, or "name==1.2".'
            ) from None
    return packages


def run_pip(arguments: Iterable[str], folder: Path) -> str:
    """Run the host's pip in `folder`, and return what went wrong, if anything."""
    command = [sys.executable, "-m", "pip", "--quiet", "--no-input", *arguments]
    result = subprocess.run(
        command, input="", capture_output=True, text=True, cwd=folder, umask=0o022
    )
    lines = result.stderr.strip().splitlines()[-6:] or ["it failed"]
    return "\n".join(f"  {line[:300]}" for line in lines) if result.returncode else ""


def build_settings() -> tuple[dict[str, str], bytes]:
    """Return the variables that make pip and apt act as on the host, and the CA bundle, if any."""
    config = _pip_config()
    config.setdefault(
        "index-url", os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL", "")
    )
    variables = {}
    for option in ("index-url", "extra-index-url", "find-links"):
        # A folder on the host does not exist inside the build.
        remote = [url for url in config.get(option, "").split() if url.startswith("http")]
        variables[option] = " ".join(remote)
    variables |= {option: config.get(option, "") for option in ("trusted-host", "proxy", "timeout")}
    environment = {f"PIP_{key.upper().replace('-', '_')}": val for key, val in variables.items()}
    for name in _PROXY_VARIABLES:
        environment[name] = os.environ.get(name) or os.environ.get(name.upper(), "")

    bundle = config.get("cert") or next(filter(None, map(os.environ.get, CA_VARIABLES)), None)
    try:
        authorities = Path(bundle).expanduser().read_bytes() if bundle else b""
    except OSError as error:
        raise ExecutorError(
            f"Cannot read the CA bundle {bundle}: {error.strerror}. "
            f"Correct pip's `cert` setting, or {', '.join(CA_VARIABLES)}."
        ) from None
    return {name: value for name, value in environment.items() if value}, authorities


def _pip_config() -> dict[str, str]:
    command = [sys.executable, "-m", "pip", "config", "list"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    settings = dict(line.split("=", 1) for line in lines if "=" in line)
    return {
        name.partition(".")[2]: ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for name, value in settings.items()
        if name.startswith(section)
    }
