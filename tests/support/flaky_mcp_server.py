"""An MCP server on loopback, written by hand, which fails on request and counts its calls."""

import json

from tests.support.web import Site

ANY = {"type": "object", "additionalProperties": True}


class FlakyServer(Site):
    """A call of `give` returns its argument as the result. One of `drop` gets no reply."""

    def __init__(self, **annotations):
        super().__init__(self.answer)
        self.session, self.calls = 0, []
        hints = {"give": {}, "drop": {}, **annotations}
        self.tools = [{"name": n, "inputSchema": ANY, "annotations": hints[n]} for n in hints]

    def forget_session(self):
        self.session += 1

    def answer(self, request):
        if not request.body:
            return 405, {}, b""
        message = json.loads(request.body)
        method, given = message["method"], message.get("params") or {}
        if request.headers.get("Mcp-Session-Id", str(self.session)) != str(self.session):
            return 404, {}, b""
        if "id" not in message:
            return 202, {}, b""
        reply = {"error": {"code": -32601, "message": "unknown"}}
        headers = {"Content-Type": "application/json"}
        if method == "initialize":
            about = {"serverInfo": {"name": "flaky", "version": "1"}, "capabilities": {"tools": {}}}
            reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
            headers["Mcp-Session-Id"] = str(self.session)
        elif method == "tools/list":
            reply = {"result": {"tools": self.tools}}
        elif method == "tools/call":
            self.calls.append(given["name"])
            if given["name"] == "drop":
                raise ConnectionAbortedError
            reply = {"result": {"content": [], **given["arguments"]}}
        return 200, headers, json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode()
