"""Removes containers that were created and never started, as when the host was killed in between.

A started one needs no sweeping: it exits when its stdin closes, and the engine removes it.
"""

import time

import docker

from codeact_harness.common import logged
from codeact_harness.executors.container.engine import ENGINE_ERRORS
from codeact_harness.executors.linux.rules import LABEL

# Far longer than a start may take, so that another process's container is never caught.
MIN_AGE = 600

_next_sweep: dict[str | None, float] = {}


def sweep_if_due(client: docker.APIClient, host: str | None) -> None:
    if time.monotonic() >= _next_sweep.get(host, 0):
        _next_sweep[host] = time.monotonic() + MIN_AGE
        sweep(client)


def sweep(client: docker.APIClient, label: str = LABEL, min_age: float = MIN_AGE) -> None:
    with logged("list stale containers", *ENGINE_ERRORS):
        stale = {"label": label, "status": ["created", "exited"]}
        for container in client.containers(all=True, filters=stale):
            if time.time() - container["Created"] >= min_age:
                with logged("remove a stale container", *ENGINE_ERRORS):
                    client.remove_container(container["Id"], v=True)
