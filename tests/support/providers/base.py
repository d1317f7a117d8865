import base64
import dataclasses
import hashlib
import json
import struct

from codeact import LM
from tests.support.web import Site

KEY = "sk-canary-0123456789"
THOUGHT = "Let me think."


@dataclasses.dataclass
class Say:
    text: str = ""
    calls: tuple = ()
    """Each is a name and a dict of arguments."""
    end: str = "stop"
    """Or "length", "refusal", or "broken" for a stream that stops half-way."""


@dataclasses.dataclass
class Fail:
    status: int
    body: dict


class Refused(Exception):
    pass


class Provider(Site):
    """`sent` has each request for a reply, and `refusals` each rule that one of them broke."""

    model = base = ""

    def __init__(self, script):
        super().__init__(self.answer)
        self.script = [Say(entry) if isinstance(entry, str) else entry for entry in script]
        self.sent, self.refusals = [], []

    def lm(self, name=None, **options):
        return LM(name or self.model, api_base=self.url + self.base, api_key=KEY, **options)

    def answer(self, request):
        self.sent.append(body := json.loads(request.body))
        try:
            require(KEY in f"{request.headers} {request.path}", "no API key")
            self.check(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return as_json(
                400, {"error": {"type": "invalid_request_error", "message": str(refusal)}}
            )
        if isinstance(entry := self.script.pop(0), Fail):
            return as_json(entry.status, entry.body)
        if not (body.get("stream") or "stream" in request.path):
            return as_json(200, self.whole(entry, body))
        events = self.pieces(entry, body)
        events = events[: len(events) // 2] if entry.end == "broken" else events
        return 200, {"Content-Type": "text/event-stream"}, "".join(events).encode()

    def history(self, number):
        """The parts of a request in the order in which a cache sees them, each as text."""
        return [json.dumps(part, sort_keys=True) for part in self.parts(self.sent[number])]


def require(condition, rule):
    if not condition:
        raise Refused(rule)


def as_json(status, body):
    return status, {"Content-Type": "application/json"}, json.dumps(body).encode()


def sse(data, name=None):
    return f"event: {name}\n" * bool(name) + f"data: {json.dumps(data)}\n\n"


def split(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def tokens(data):
    return len(json.dumps(data)) // 4


def sign(data):
    return base64.b64encode(
        hashlib.sha256(json.dumps(data, sort_keys=True).encode()).digest()
    ).decode()


def nodes(data):
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from nodes(item)


def check_arrays(tools):
    for node in nodes(tools):
        if str(node.get("type")).lower() == "array":
            require(isinstance(node.get("items"), dict), "array schema missing items")


def longest_side(png):
    return max(struct.unpack(">II", base64.b64decode(png)[16:24]))
