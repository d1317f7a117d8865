"""A research agent that may call one API, with a key that it never sees, and nothing else.

The API is a stand-in with made-up records, started here on loopback. Set CODEACT_MODEL to use a
real model; otherwise the replies are scripted.
"""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from _model import model

from codeact import AuditEvent, CodeAct, Policy, printable

KEY = secrets.token_hex(16)
PAPERS = [{"title": "Tide tables", "citations": 12}, {"title": "Salt marshes", "citations": 40}]

SCRIPT = [
    """```python
import json, urllib.request
papers = json.load(urllib.request.urlopen(f"{api}/papers"))
papers
```""",
    """I will check that against a second source.
```python
urllib.request.urlopen("http://citations.invalid/")
```""",
    """That host is closed to me, so the API's figures stand.
```python
final_answer(max(papers, key=lambda paper: paper["citations"])["title"])
```""",
]


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        known = self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response_only(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(PAPERS if known else "wrong key").encode())


def show(event: AuditEvent) -> None:
    if event.kind == "network":
        verdict = "allowed" if event.details["allowed"] else "refused"
        print(f"step {event.step}: {verdict} {event.details['target']}")


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"

    agent = CodeAct(
        "api, question -> title: str",
        lm=model(*SCRIPT),
        policy=Policy(allow_hosts=[host], credentials={host: {"Authorization": f"Bearer {KEY}"}}),
        audit=show,
    )
    question = "GET {api}/papers lists papers. Which is the most cited?"
    print("Answer:", printable(agent(api=f"http://{host}", question=question).title))


if __name__ == "__main__":
    main()
