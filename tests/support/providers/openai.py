import json
import re
from types import MappingProxyType

from tests.support.providers.base import (
    THOUGHT,
    Provider,
    check_arrays,
    nodes,
    require,
    sign,
    split,
    sse,
    tokens,
)


class OpenAI(Provider):
    model, base = "openai/gpt-5.4-mini", "/v1"
    price = MappingProxyType({})
    keys = frozenset({"role", "content", "tool_calls", "tool_call_id"})

    def parts(self, body):
        return [body.get("tools"), *body["messages"]]

    def check(self, body):
        check_arrays(body.get("tools"))
        for tool in body.get("tools", ()):
            require(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"], re.ASCII), "bad name")
        awaited = set()
        for message in body["messages"]:
            require(message.keys() <= self.keys, f"unknown keys in {list(message)}")
            has_image = any("image_url" in node for node in nodes(message))
            require(message["role"] == "user" or not has_image, "an image that is not the user's")
            if message["role"] == "tool":
                require(message["tool_call_id"] in awaited, "a result without its call")
                awaited.remove(message["tool_call_id"])
            else:
                require(not awaited, "a call without its result")
                awaited = {call["id"] for call in message.get("tool_calls", ())}
        require(not awaited, "a call without its result")

    def whole(self, say, body):
        calls = [
            {"id": f"c{len(self.sent)}_{at}", "type": "function"}
            | {"function": {"name": name, "arguments": json.dumps(arguments)}}
            for at, (name, arguments) in enumerate(say.calls)
        ]
        message = {"role": "assistant", "content": say.text or None, **self.signed(calls)}
        message |= {"tool_calls": calls} if calls else {}
        message |= {"refusal": "I cannot help with that."} if say.end == "refusal" else {}
        end = "length" if say.end == "length" else "tool_calls" if calls else "stop"
        last = self.parts(self.sent[-2]) if self.sent[1:] else [0]
        cached = tokens(last) * (self.parts(body)[: len(last)] == last)
        usage = {"prompt_tokens": tokens(self.parts(body)), "completion_tokens": 10}
        usage |= {"total_tokens": sum(usage.values()), **self.price}
        return {
            "id": "x",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": end}],
            "usage": {**usage, "prompt_tokens_details": {"cached_tokens": cached}},
        }

    def signed(self, calls):
        return {}

    def pieces(self, say, body):
        whole = self.whole(say, body)
        (choice,), usage = whole.pop("choices"), whole.pop("usage")
        message = choice["message"]
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in split(say.text))]
        deltas += [{"reasoning_details": [one]} for one in message.get("reasoning_details", ())]
        deltas += [{"refusal": piece} for piece in split(message.get("refusal", ""))]
        for at, call in enumerate(message.get("tool_calls", ())):
            start = {**call, "index": at, "function": {**call["function"], "arguments": ""}}
            rest = split(call["function"]["arguments"])
            more = ({"index": at, "function": {"arguments": piece}} for piece in rest)
            deltas += [{"tool_calls": [one]} for one in (start, *more)]
        choices = [{"index": 0, "delta": delta} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        events = [sse({**whole, "choices": [one]}) for one in choices]
        if body.get("stream_options", {}).get("include_usage") or "usage" in body:
            events.append(sse({**whole, "choices": [], "usage": usage}))
        return [*events, "data: [DONE]\n\n"]


class Cerebras(OpenAI):
    """It gives its reasoning under one name, and refuses it under the name that litellm uses."""

    model = "cerebras/gpt-oss-120b"

    def check(self, body):
        for at, message in enumerate(body["messages"]):
            name = f"messages.{at}.assistant.reasoning_content"
            require("reasoning_content" not in message, f"property '{name}' is unsupported")

    def signed(self, calls):
        return {"reasoning": THOUGHT}


class OpenRouter(OpenAI):
    """In front of Gemini 3, whose signatures travel as reasoning_details."""

    model = "openrouter/google/gemini-3-flash-preview"
    price = MappingProxyType({"cost": 0.001})
    keys = OpenAI.keys | {"reasoning_details", "reasoning_content"}

    def check(self, body):
        super().check(body)
        for message in reversed(body["messages"]):
            if message["role"] == "assistant" and "tool_calls" not in message:
                break  # only the turn in progress is checked
            expected = self.signed(message.get("tool_calls", ())).get("reasoning_details")
            require(message.get("reasoning_details") == expected, "missing a thought_signature")

    def signed(self, calls):
        details = [
            {"type": "reasoning.text", "text": THOUGHT, "index": 0},
            {"type": "reasoning.encrypted", "data": sign(calls and calls[0]["id"]), "index": 0},
        ]
        return {"reasoning_details": details} if calls else {}
