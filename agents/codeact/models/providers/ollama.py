"""Ollama gives a model 4,096 tokens unless it is asked for more, and drops the rest in silence."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from codeact.errors import ContextWindowError
from codeact.models.litellm import litellm
from codeact.models.providers.base import Provider, Request
from codeact_harness.common import logged

_DEFAULT_CONTEXT = 4096
# A larger one takes gigabytes, so it is for the user to ask for.
_MAX_CONTEXT = 32_768
_REPLY_TOKENS = 1024
_IMAGE_TOKENS = 1500
_SHOW_TIMEOUT = 10
# Its models give a token to each digit, and about one to each letter beyond ASCII.
_OWN_TOKEN = re.compile(r"[0-9]|[^\x00-\x7f]")


class Ollama(Provider):
    overflow_remedy = (
        "The task does not fit in its context: raise LM(num_ctx=...), or give it fewer tools or "
        "smaller inputs."
    )

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self._model = re.sub(r"\Aollama(_chat)?/", "", name)
        self._shown: dict[str, Any] = {}
        self._context = 0  # it only grows, since each change loads the model again

    def sees(self) -> bool:
        return "vision" in self._show().get("capabilities", ())

    def calls_tools(self) -> bool:
        shown = self._show()
        return "tools" in shown.get("capabilities", ()) or ".Tools" in shown.get("template", "")

    def adapt(self, request: Request, *, goes_on: bool) -> Request:
        # The other endpoint has no chat template, and does not say that a reply was cut off.
        name = f"ollama_chat/{self._model}"
        # For a name that it lacks, litellm would ask the default address.
        listed = {
            "litellm_provider": "ollama_chat",
            "mode": "chat",
            "supports_function_calling": True,
        }
        litellm().model_cost.setdefault(
            name, {**listed, "input_cost_per_token": 0, "output_cost_per_token": 0}
        )
        # Since 0.12.6, these turn what our estimate misses into an error.
        strict = {"truncate": False, "shift": False, **request.get("extra_body", {})}
        request = {
            **request,
            "model": name,
            "custom_llm_provider": "ollama_chat",
            "extra_body": strict,
        }
        needed = _estimate(request)
        if not (context := request.get("num_ctx")):
            reply = request.get("max_tokens") or _REPLY_TOKENS
            if (context := self._context_for(needed + reply)) > self._own_context():
                request["num_ctx"] = context
        if needed >= context:
            raise ContextWindowError(
                f"{self._name} has {context} tokens, and needs about {needed}. "
                + self.overflow_remedy
            )
        return request

    def _listed_cost(self, response: Any) -> float:
        return 0.0

    def _context_for(self, tokens: int) -> int:
        about = self._show().get("model_info", {})
        lengths = (about[key] for key in about if key.endswith(".context_length"))
        most = max(self._own_context(), min(_MAX_CONTEXT, next(lengths, _MAX_CONTEXT)))
        wanted = max(self._context, self._own_context(), 1 << (tokens - 1).bit_length())
        self._context = min(most, wanted)
        return self._context

    def _own_context(self) -> int:
        found = re.search(r"(?m)^num_ctx\s+(\d+)", self._show().get("parameters", ""))
        return int(found[1]) if found else _DEFAULT_CONTEXT

    def _show(self) -> dict[str, Any]:
        """What the server says of the model. If it says nothing, the call itself will tell why."""
        if not self._shown:
            given = self._options.get("api_base") or self._options.get("base_url")
            base = litellm().api_base or given or os.environ.get("OLLAMA_API_BASE")
            base = re.sub(r"(/api/(chat|generate))?/*\Z", "", base or "http://localhost:11434")
            key = self._options.get("api_key") or os.environ.get("OLLAMA_API_KEY")
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            headers |= self._options.get("extra_headers") or self._options.get("headers") or {}
            with logged(f"ask Ollama about {self._model}", Exception):
                shown = litellm().module_level_client.post(
                    f"{base}/api/show",
                    json={"model": self._model},
                    headers=headers,
                    timeout=_SHOW_TIMEOUT,
                )
                self._shown = {name: item for name, item in shown.json().items() if item}
        return self._shown


def _estimate(request: Request) -> int:
    texts = [json.dumps(request.get("tools", ""), ensure_ascii=False)]
    images = 0
    for message in request["messages"]:
        content = message["content"]
        parts = content if isinstance(content, list) else [{"text": content or ""}]
        texts += [*(part.get("text", "") for part in parts), str(message.get("tool_calls", ""))]
        images += sum("image_url" in part for part in parts)
    text = "".join(texts)
    own = len(text) - len(_OWN_TOKEN.sub("", text))
    return own + (len(text) - own) * 2 // 7 + images * _IMAGE_TOKENS + 8 * len(request["messages"])
