"""A guest's output as HTML, in which nothing can run or fetch anything."""

import base64
from html import escape

from codeact_harness.common.text import printable

_NOTHING_REMOTE = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def data_url(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def media_html(mime: str, data: bytes) -> str:
    if mime.startswith("image/"):  # in an img, SVG is inert too
        return f'<div><img src="{escape(data_url(mime, data))}"></div>'
    text = printable(data.decode(errors="replace"))
    if mime != "text/html":
        return text_html(text)
    style = "width:100%;height:20em;border:0;resize:vertical;background:white"
    return f'<iframe sandbox="" style="{style}" srcdoc="{escape(_NOTHING_REMOTE + text)}"></iframe>'


def text_html(text: str) -> str:
    return f"<pre>{escape(printable(text))}</pre>"
