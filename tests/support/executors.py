"""The executors under test, and weakened ones for the controls."""

import dataclasses
from collections.abc import Callable

import psutil

from codeact import Container, Pyodide
from codeact_harness.executors.container.engine import connect

CONTAINER = Container()
PYODIDE = Pyodide()
EXECUTORS = {"container": CONTAINER, "pyodide": PYODIDE}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Altered(Container):
    """The real container spec with one change. Users have no such option."""

    change: Callable[[dict], object]
    checked: bool

    def _spec(self, *arguments):
        spec = super()._spec(*arguments)
        self.change(spec)
        return spec

    def start(self, *arguments):
        guest = super().start(*arguments)
        if not self.checked:
            guest.check = lambda ready: None
        return guest


def altered(*, checked=False, host_config=(), **top_level):
    def change(spec):
        spec.update(top_level)
        spec["HostConfig"].update(host_config)

    return Altered(**dataclasses.asdict(CONTAINER), change=change, checked=checked)


def guest_of(box):
    return box._lease.current.guest


def identify(box):
    """A container's name, or Deno's pid."""
    guest = guest_of(box)
    return getattr(guest, "name", None) or str(guest.process.pid)


def exists(guest):
    if guest.isdigit():
        try:
            return psutil.Process(int(guest)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
    with connect(CONTAINER.host) as engine:
        return bool(engine.containers(all=True, filters={"name": guest}))
