import json

from tests.support.providers.base import Provider, as_json, require, split, tokens


class Ollama(Provider):
    """It has 4,096 tokens unless it is asked for more. `truncated` counts silent cuts."""

    model = "ollama/home-made:8b"
    heeds_truncate = True  # since 0.12.6
    truncated = 0

    def parts(self, body):
        return [body.get("tools"), *body["messages"]]

    def answer(self, request):
        if request.path == "/api/show":
            about = {"home.context_length": 131072}
            return as_json(200, {"capabilities": ["tools", "vision"], "model_info": about})
        return super().answer(request) if request.path == "/api/chat" else as_json(404, {})

    def check(self, body):
        for message in body["messages"]:
            require(isinstance(message.get("content", ""), str), "content must be a string")
            for call in message.get("tool_calls", ()):
                require(isinstance(call["function"]["arguments"], dict), "arguments must be a map")
        texts = [message.get("content") for message in body["messages"]]
        if tokens(texts) > body["options"].get("num_ctx", 4096):
            is_strict = self.heeds_truncate and body.get("truncate") is False
            require(not is_strict, "the input length exceeds the context length")
            self.truncated += 1

    def whole(self, say, body):
        message = {"role": "assistant", "content": say.text}
        if say.calls:
            message["tool_calls"] = [
                {"function": {"name": n, "arguments": a}} for n, a in say.calls
            ]
        end = {"done": True, "done_reason": "length" if say.end == "length" else "stop"}
        counts = {"prompt_eval_count": tokens(self.parts(body)), "eval_count": 10}
        return {"model": body["model"], "message": message, **end, **counts}

    def pieces(self, say, body):
        whole = self.whole(say, body)
        empty = {"role": "assistant", "content": ""}
        messages = [{**empty, "content": one} for one in split(say.text)]
        messages += [{**whole["message"], "content": ""}] * bool(say.calls)
        lines = [{"model": body["model"], "message": one, "done": False} for one in messages]
        return [json.dumps(line) + "\n" for line in (*lines, {**whole, "message": empty})]
