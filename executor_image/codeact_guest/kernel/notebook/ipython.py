"""`IPython.display`: its functions are always ours, and its classes where it is not installed."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from codeact_guest.kernel.notebook.display import display

FUNCTIONS = {
    "display": display,
    "clear_output": display.clear_output,
    "update_display": lambda value, **options: display(value, update=True, **options),
    "publish_display_data": lambda data, *_, **__: display(data, raw=True),
}
_TYPES = {
    "HTML": "text/html",
    "Markdown": "text/markdown",
    "Latex": "text/latex",
    "Math": "text/latex",
    "SVG": "image/svg+xml",
    "JSON": "application/json",
    "Image": "image/png",
}


class _Content:
    mime: str

    def __init__(self, data: Any = None, filename: str | None = None, **_: object) -> None:
        if filename or (self.mime == "image/png" and not isinstance(data, bytes)):
            with open(filename or data, "rb") as file:
                data = file.read()
        self.data = data

    def _repr_mimebundle_(self) -> dict[str, Any]:
        is_jpeg = self.mime == "image/png" and self.data.startswith(b"\xff\xd8")
        return {"image/jpeg" if is_jpeg else self.mime: self.data}


class _StandIn:
    def create_module(self, spec: ModuleSpec) -> None:
        """The usual one will do."""

    def exec_module(self, package: ModuleType) -> None:
        name = "IPython.display"
        module = ModuleType(name)
        sys.modules[name] = sys.modules["IPython.core.display"] = module
        sys.modules["IPython.core"] = package
        for title, mime in _TYPES.items():
            setattr(module, title, type(title, (_Content,), {"mime": mime, "__module__": name}))
        vars(module).update(FUNCTIONS)
        # Libraries that find it ask these two, to tell whether they are in a notebook.
        vars(package).update(display=module, get_ipython=lambda: None, version_info=(9, 0, 0))


def spec() -> ModuleSpec:
    loader: Any = _StandIn()
    return ModuleSpec("IPython", loader, is_package=True)
