from tests.support.providers.base import Provider, check_arrays, require, sign, split, sse, tokens

_ENDS = {"length": "MAX_TOKENS", "refusal": "SAFETY"}


class Gemini(Provider):
    """Gemini 3, which wants the signature of each step's first call back."""

    model, base = "gemini/gemini-3.8-flash", "/v1beta"

    def parts(self, body):
        parts = [{**part, "role": one["role"]} for one in body["contents"] for part in one["parts"]]
        return [body.get("tools"), body.get("system_instruction"), *parts]

    def check(self, body):
        check_arrays(body.get("tools"))
        require("prefixItems" not in str(body.get("tools")), "unknown name prefixItems")
        awaited = 0
        for content in body["contents"]:
            parts = content["parts"]
            require(parts and all(part.get("text", ".") for part in parts), "empty text")
            results = sum("function_response" in p or "functionResponse" in p for p in parts)
            require(results == awaited, "the number of function responses must match the calls")
            calls = [part for part in parts if "function_call" in part or "functionCall" in part]
            if awaited := len(calls):
                name = (calls[0].get("function_call") or calls[0]["functionCall"])["name"]
                require(
                    calls[0].get("thoughtSignature") == sign(name), "missing a thought_signature"
                )

    def whole(self, say, body):
        calls = [{"functionCall": {"name": name, "args": given}} for name, given in say.calls]
        if calls:
            calls[0]["thoughtSignature"] = sign(say.calls[0][0])
        parts = [{"text": say.text}] * bool(say.text) + calls
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        last = self.parts(self.sent[-2]) if self.sent[1:] else [0]
        usage = {"promptTokenCount": tokens(self.parts(body)), "candidatesTokenCount": 10}
        usage["totalTokenCount"] = sum(usage.values())
        usage["cachedContentTokenCount"] = tokens(last) * (self.parts(body)[: len(last)] == last)
        end = _ENDS.get(say.end, "STOP")
        return {"candidates": [{**candidate, "finishReason": end}], "usageMetadata": usage}

    def pieces(self, say, body):
        whole = self.whole(say, body)
        content = whole["candidates"][0]["content"]
        content["parts"] = content["parts"][bool(say.text) :] or [{"text": ""}]
        texts = [
            {"content": {"role": "model", "parts": [{"text": one}]}} for one in split(say.text)
        ]
        return [*(sse({"candidates": [one]}) for one in texts), sse(whole)]
