"""Figures, images and rich reprs, as a notebook would show them."""

import contextlib
import io
import sys
import warnings
from collections.abc import Callable
from typing import Any

from codeact_proto import ARTIFACT_TYPES, MAX_ARTIFACT_SIZE, MAX_ARTIFACTS
from codeact_proto.v1.plain import Artifact

_BACKEND = "module://codeact_guest.kernel.plot_backend"


class Display:
    """Gathers one step's artifacts."""

    def __init__(self) -> None:
        self.artifacts: list[Artifact] = []
        self.dropped = 0

    def __call__(self, *values: object) -> None:
        """Show each value as an artifact, or else print it."""
        for value in values:
            if not self.show(value):
                print(value)

    def show(self, value: Any) -> bool:
        """Keep the richest form that the value offers, and say whether there was one."""
        figures: Any = sys.modules.get("matplotlib.figure")
        if figures and isinstance(value, figures.Figure):
            self._add("image/png", lambda: _render(value))
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close(value)
            return True
        bundle = _offered(value, "_repr_mimebundle_") or {}
        for mime, name in ARTIFACT_TYPES.items():
            data = (bundle.get(mime) if isinstance(bundle, dict) else None) or _offered(value, name)
            if data:
                self._add(mime, lambda: _as_bytes(mime, data))  # noqa: B023
                return True
        return False

    def show_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                self.show(pyplot.figure(number))

    def take(self) -> tuple[list[Artifact], int]:
        with contextlib.suppress(Exception):  # what a failed step left half drawn
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")
        taken, self.artifacts, self.dropped = (self.artifacts, self.dropped), [], 0
        return taken

    def _add(self, mime: str, make: Callable[[], bytes]) -> None:
        data = make() if len(self.artifacts) < MAX_ARTIFACTS else b""
        if 0 < len(data) <= MAX_ARTIFACT_SIZE:
            self.artifacts.append(Artifact(mime, data))
        else:
            self.dropped += 1


display = Display()


class BackendChooser:
    """Makes plt.show() ours in this process alone. MPLBACKEND would reach subprocesses too."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            sys.modules["matplotlib"].rcParams["backend"] = _BACKEND
            warnings.filterwarnings("ignore", ".*is non-interactive")


def _offered(value: object, method: str) -> Any:
    # Looked up on the type, since a mock or a proxy claims to have every attribute.
    if not hasattr(type(value), method):
        return None
    try:
        result = getattr(value, method)()
    except Exception:
        return None
    return result[0] if isinstance(result, tuple) and result else result  # data and metadata


def _as_bytes(mime: str, data: object) -> bytes:
    if isinstance(data, bytes):
        return data
    if not isinstance(data, str):
        import json

        return json.dumps(data, default=repr).encode()
    if mime in ("image/png", "image/jpeg"):
        import base64

        return base64.b64decode(data)
    return data.encode("utf-8", "backslashreplace")


def _render(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()
