"""What an engine's own description says of how it can be used. No I/O."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from codeact_harness.errors import ConfigError
from codeact_harness.executors.linux.rules import DELEGATE_CONTROLLERS

Info = Mapping[str, Any]

_ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_CONTROLLERS = {"MemoryLimit": "memory", "CpuCfsQuota": "cpu", "PidsLimit": "pids"}
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
# Linux allows a user one task for each 256 KiB of memory, less what it has taken itself.
_MEMORY_PER_TASK = 300 << 10

DELEGATION = (
    "A rootless engine needs cgroup v2 with the cpu, memory and pids controllers delegated to your "
    f"user: {DELEGATE_CONTROLLERS}"
)


def obstacle(info: Info, *, podman: bool) -> str | None:
    """Why no guest can start there, and the remedy."""
    if info.get("OSType", "linux") != "linux":
        return "The engine runs Windows containers. Switch it to Linux containers."
    if str(info.get("DockerRootDir")).startswith("/var/snap/"):
        return (
            "Docker from snap cannot start a container with no-new-privileges, which every guest "
            "has. Replace it with Docker Engine from apt, or with Podman."
        )
    if _has_option(info, "rootless") and str(info.get("CgroupVersion")) == "1":
        return f"The engine is rootless on cgroup v1, where it can set no limit. {DELEGATION}"
    # Podman's answers to these are not to be trusted. The guest reads its limits back in any case.
    if not podman and (missing := [c for key, c in _CONTROLLERS.items() if info.get(key) is False]):
        remedy = (
            DELEGATION if _has_option(info, "rootless") else "Turn those cgroup controllers on."
        )
        return f"The engine cannot limit {', '.join(missing)}. {remedy}"
    return None


def check_platform(platform: str) -> str:
    system, _, rest = str(platform).strip().lower().partition("/")
    if system != "linux" or (name := rest.partition("/")[0]) not in _ARCHITECTURES:
        raise ConfigError(f'platform must be "linux/amd64" or "linux/arm64", not {platform!r:.60}.')
    return f"linux/{_ARCHITECTURES[name]}"


def platform_of(architecture: object) -> str:
    return f"linux/{_ARCHITECTURES.get(str(architecture).lower(), architecture)}"


def most_tasks(info: Info, own_limit: int) -> int:
    """A rootless Podman cannot grant more than its user has. A negative limit is none."""
    by_memory = int(info.get("MemTotal") or 2**62) // _MEMORY_PER_TASK
    return by_memory if own_limit < 0 else min(by_memory, own_limit)


def has_host_network(info: Info) -> bool:
    return not _has_option(info, "userns")


def for_engine(variables: Mapping[str, str], info: Info) -> dict[str, str]:
    """Docker Desktop has a name for this machine, whose loopback is not its own."""
    if "Docker Desktop" not in str(info.get("OperatingSystem")):
        return dict(variables)
    loopback = rf"(?<=[/@])(?:{_LOOPBACK.pattern}|\[::1\])(?=[:/ ]|$)"
    return {
        name: value if name == "no_proxy" else re.sub(loopback, "host.docker.internal", value)
        for name, value in variables.items()
    }


def on_loopback(variables: Mapping[str, str]) -> list[str]:
    """The names of the settings that point at this machine's loopback."""

    def is_loopback(url: str) -> bool:
        try:
            return bool(_LOOPBACK.fullmatch(urlsplit(url).hostname or ""))
        except ValueError:
            return False

    return [name for name, urls in variables.items() if any(map(is_loopback, urls.split()))]


def _has_option(info: Info, name: str) -> bool:
    return any(f"name={name}" in option for option in info.get("SecurityOptions") or ())
