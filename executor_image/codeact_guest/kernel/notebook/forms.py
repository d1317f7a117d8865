"""The two forms of a displayed value: its richest, as an artifact, and its text."""

import io
import sys
from collections.abc import Mapping
from typing import Any

from codeact_proto import ARTIFACT_TYPES
from codeact_proto.v1.plain import Artifact

_BLOCKS = ("p", "div", "br", "tr", "li", "pre", "caption", "h1", "h2", "h3", "h4", "h5", "h6")


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the library."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_figure(value: object) -> bool:
    return is_instance(value, "matplotlib.figure", "Figure")


def richest(value: Any) -> Artifact | None:
    if is_figure(value):
        return Artifact("image/png", render(value))
    if is_instance(value, "plotly.basedatatypes", "BaseFigure"):  # its script would not fit
        return Artifact("text/html", value.to_html(include_plotlyjs="cdn").encode())
    bundle = _offered(value, "_repr_mimebundle_")
    for mime, name in ARTIFACT_TYPES.items():
        if data := (bundle.get(mime) if isinstance(bundle, dict) else None) or _offered(
            value, name
        ):
            return Artifact(mime, _as_bytes(mime, data))
    return None


def from_bundle(bundle: Mapping[str, Any]) -> Artifact | None:
    mime = next((mime for mime in ARTIFACT_TYPES if bundle.get(mime)), None)
    return Artifact(mime, _as_bytes(mime, bundle[mime])) if mime else None


def text_of(value: Any, artifact: Artifact, limit: int) -> str | None:
    """Return None where the repr says all that the artifact does."""
    if artifact.mime.startswith("image/"):
        return ""
    if is_instance(value, "plotly.basedatatypes", "BaseFigure"):
        return "[a plotly chart, which you cannot see]"
    if is_instance(value, "altair", "TopLevelMixin"):
        return "[an altair chart, which you cannot see]"
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ or kind.__module__.startswith("IPython"):
        return read(artifact, limit)
    return None


def read(artifact: Artifact, limit: int) -> str:
    if artifact.mime.startswith("image/"):
        return ""
    text = artifact.data.decode(errors="replace")
    if artifact.mime == "text/html":
        text = _without_markup(text) or "[HTML with no text, which you cannot see]"
    return text if len(text) <= limit else f"{text[:limit]}... [cut short]"


def render(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()


def _without_markup(html: str) -> str:
    from html.parser import HTMLParser

    parser: Any = HTMLParser()
    pieces: list[str] = []
    breaks = dict.fromkeys(_BLOCKS, "\n") | {"td": " | ", "th": " | "}

    def add(text: str) -> None:
        if not parser.cdata_elem and parser.lasttag != "title":  # nor a script, nor a style
            pieces.append(text if parser.lasttag == "pre" else text.replace("\n", " "))

    parser.handle_starttag = lambda tag, _: pieces.append(breaks.get(tag, ""))
    parser.handle_endtag = lambda tag: pieces.append("\n" * (tag in _BLOCKS))
    parser.handle_data = add
    parser.feed(html)
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(pieces).split("\n"))
    return "\n".join(filter(None, lines))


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
