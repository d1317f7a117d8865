import json

from tests.support.providers.base import Provider, split, sse, tokens


class OpenAIResponses(Provider):
    """OpenAI's newer format, which litellm uses for some models, and for others with tools."""

    model, base = "openai/responses/gpt-5.4-mini", "/v1"

    def check(self, body):
        assert self.requests[-1].path.endswith("/responses")

    def whole(self, say, body):
        if say.end == "refusal":
            part = {"type": "refusal", "refusal": "I cannot help with that."}
        else:
            part = {"type": "output_text", "text": say.text, "annotations": []}
        done = {"status": "completed"}
        output = [{"type": "message", "id": "m", "role": "assistant", "content": [part], **done}]
        for name, arguments in say.calls:
            call = {"call_id": name, "name": name, "arguments": json.dumps(arguments)}
            output.append({"type": "function_call", "id": f"fc_{name}", **call, **done})
        read = tokens(body["input"])
        return {
            "id": "r",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "output": output,
            "usage": {"input_tokens": read, "output_tokens": 10, "total_tokens": read + 10},
            **done,
        }

    def pieces(self, say, body):
        whole = self.whole(say, body)
        (part,) = whole["output"][0]["content"]
        place = {"item_id": "m", "output_index": 0, "content_index": 0}
        events = [
            {"type": f"response.{part['type']}.delta", "delta": piece, **place}
            for piece in split(part.get("refusal") or part["text"])
        ]
        events.append({"type": "response.completed", "response": whole})
        return [sse(event, event["type"]) for event in events]
