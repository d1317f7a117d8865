"""The executors under test, and weakened ones for the controls."""

import dataclasses
from collections.abc import Callable

from codeact import Container, Pyodide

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
