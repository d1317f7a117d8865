"""Counts what a long run could leave behind. Nothing else may start guests meanwhile."""

import contextlib
import gc
import os
import tempfile
import threading
import time

import psutil

from codeact import ExecutorError
from codeact_harness.executors.container.engine import connect
from codeact_harness.executors.linux.rules import LABEL

MEMORY_SLACK = 24 << 20


def census(label: str) -> dict[str, int]:
    gc.collect()
    time.sleep(2)
    host, containers = psutil.Process(), []
    with contextlib.suppress(ExecutorError), connect() as engine:
        containers = engine.containers(all=True, filters={"label": LABEL})
    counts = {
        "containers": len(containers),
        "cgroups": sum("/codeact-" in folder for folder, _, _ in os.walk("/sys/fs/cgroup")),
        "processes": len(host.children(recursive=True)),
        "threads": threading.active_count(),
        "descriptors": host.num_fds(),
        "files": len(os.listdir(tempfile.gettempdir())),
    }
    memory = host.memory_info().rss
    print(f"{label:<24}", counts, f"{memory / 2**20:.1f} MiB", flush=True)
    return {**counts, "memory": memory}


def leaks(before: dict[str, int], after: dict[str, int]) -> list[str]:
    return [
        name for name in before if after[name] > before[name] + MEMORY_SLACK * (name == "memory")
    ]
