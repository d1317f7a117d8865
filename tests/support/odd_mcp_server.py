"""An MCP server over stdio, written by hand, since the SDK's would not send what some others do.

Its argument is JSON: each cursor, or "null" for the first page, to a page of tools.
"""

import json
import sys

PAGES = json.loads(sys.argv[1])

for line in sys.stdin:
    request = json.loads(line)
    method, given = request["method"], request.get("params") or {}
    cursor = "null" if given.get("cursor") is None else given["cursor"]
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize":
        about = {"serverInfo": {"name": "odd", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
    elif method == "tools/list" and cursor in PAGES:
        reply = {"result": PAGES[cursor]}
    elif method == "tools/call":
        echo = {"name": given["name"], **given.get("arguments", {})}
        reply = {"result": {"content": [], "structuredContent": echo}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
