"""pyodide.http.pyfetch, on top of urllib, since Deno's own fetch has no permission."""

import copy
import importlib
import json
import urllib.error
import urllib.request
from typing import Any

_pyodide_http = importlib.import_module("pyodide.http")


class FetchResponse:
    """A response whose body has been read whole."""

    def __init__(self, url: str, reply: Any) -> None:
        self.url: str = reply.url
        self.redirected = self.url != url
        self.status: int = reply.status
        self.status_text: str = reply.reason
        self.ok = 200 <= self.status < 300
        self.headers = {name.lower(): value for name, value in reply.headers.items()}
        self._body: Any = reply.read()

    def raise_for_status(self) -> None:
        if self.status >= 400:
            raise _pyodide_http.HttpStatusError(self.status, self.status_text, self.url)

    def clone(self) -> "FetchResponse":
        return copy.copy(self)

    async def text(self) -> str:
        return str(self._body, "utf-8", "replace")

    string = text

    async def json(self, **options: Any) -> Any:
        return json.loads(self._body, **options)

    async def bytes(self) -> Any:
        return self._body

    async def memoryview(self) -> Any:
        return memoryview(self._body)


async def pyfetch(
    url: str, *, method: str = "GET", headers: Any = None, body: Any = None, **_: object
) -> FetchResponse:
    data = body.encode() if isinstance(body, str) else body
    request = urllib.request.Request(url, data, dict(headers or {}), method=method.upper())
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return FetchResponse(url, reply)
