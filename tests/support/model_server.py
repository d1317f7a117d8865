"""An OpenAI-compatible server on loopback. Only its words are scripted."""

import json
import time

from tests.support.providers.base import KEY, split, sse
from tests.support.web import Site


def python(code):
    return f"```python\n{code}\n```"


def calling(*calls, content=None):
    """A reply that calls tools natively. Each call is a name and its arguments' JSON."""
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    made = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"content": content, "tool_calls": made, "finish_reason": "tool_calls"}


class ModelServer(Site):
    """Each entry of the script is a reply's text, an HTTP status, or a dict of choice fields."""

    def __init__(self, script):
        super().__init__(self.complete)
        self.script = list(script)
        self.options = {"api_base": f"{self.url}/v1", "api_key": KEY}

    @property
    def environment(self):
        return {"OPENAI_BASE_URL": self.options["api_base"], "OPENAI_API_KEY": KEY}

    def sent(self, number):
        return json.loads(self.requests[number].body)

    def complete(self, request):
        key = request.headers["Authorization"].removeprefix("Bearer ")
        if key != KEY:
            return reply(401, {"error": {"message": f"Incorrect API key provided: {key}"}})
        entry = self.script.pop(0)
        if isinstance(entry, int):
            return reply(entry, {"error": {"message": f"scripted {entry}"}})
        entry = entry if isinstance(entry, dict) else {"content": entry}
        time.sleep(entry.get("delay", 0))
        if "error" in entry:
            return reply(400, {"error": {"message": entry["error"]}})
        calls = {"tool_calls": entry["tool_calls"]} if "tool_calls" in entry else {}
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": entry.get("content"), **calls},
            "finish_reason": entry.get("finish_reason", "stop"),
        }
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        body = {"id": "x", "created": 1, "model": json.loads(request.body)["model"]}
        if json.loads(request.body).get("stream"):
            deltas = [{"delta": {"content": piece}} for piece in split(entry["content"])]
            ends = {"delta": {}, "finish_reason": choice["finish_reason"]}
            events = (sse({**body, "choices": [{"index": 0, **one}]}) for one in (*deltas, ends))
            return 200, {"Content-Type": "text/event-stream"}, "".join(events).encode()
        return reply(
            200, {**body, "object": "chat.completion", "choices": [choice], "usage": usage}
        )


def reply(status, body):
    return status, {"Content-Type": "application/json", "Retry-After": 0}, json.dumps(body).encode()
