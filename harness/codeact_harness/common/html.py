"""A result as HTML, for Jupyter. Nothing from the guest can run or fetch anything."""

import base64
from html import escape
from typing import TYPE_CHECKING

from codeact_harness.common.text import printable

if TYPE_CHECKING:
    from codeact_harness.results import Artifact, StepResult

_NOTHING_REMOTE = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def result_html(result: "StepResult") -> str:
    error = result.error and (
        result.error.traceback or f"{result.error.type}: {result.error.message}"
    )
    is_shown = any(artifact.mime == "text/html" for artifact in result.artifacts)
    texts = [result.stdout, result.stderr, "" if is_shown else result.text, error, *result.notes]
    parts = [_text(text) for text in texts if text]
    head = f"<small>Step {result.step}: {result.status}, state {result.state}</small>"
    return f"<div>{head}{''.join(parts)}{''.join(map(artifact_html, result.artifacts))}</div>"


def data_url(artifact: "Artifact") -> str:
    return f"data:{artifact.mime};base64,{base64.b64encode(artifact.data).decode()}"


def artifact_html(artifact: "Artifact") -> str:
    if artifact.mime.startswith("image/"):  # in an img, SVG is inert too
        return f'<div><img src="{escape(data_url(artifact))}"></div>'
    text = printable(artifact.data.decode(errors="replace"))
    if artifact.mime != "text/html":
        return _text(text)
    style = "width:100%;height:20em;border:0;resize:vertical;background:white"
    return f'<iframe sandbox="" style="{style}" srcdoc="{escape(_NOTHING_REMOTE + text)}"></iframe>'


def _text(text: str) -> str:
    return f"<pre>{escape(printable(text))}</pre>"
