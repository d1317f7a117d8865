"""A provider of which litellm's list says all that we need."""

from collections.abc import Mapping
from typing import Any

from codeact.models.litellm import litellm
from codeact.prediction import Usage
from codeact_harness.common import logged

Request = dict[str, Any]


class Provider:
    overflow_remedy = ""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self._name = name
        self._options = options

    def sees(self) -> bool:
        return bool(litellm().supports_vision(self._name))

    def calls_tools(self) -> bool:
        return bool(litellm().supports_function_calling(self._name))

    def adapt(self, request: Request, *, goes_on: bool) -> Request:
        """With `goes_on`, the next request may begin with all of this one."""
        return request

    def has_price(self) -> bool:
        """Whether the cost follows from the tokens, without a word from the server."""
        names = self._name, self._name.partition("/")[2]
        is_listed = any(name in litellm().model_cost for name in names)
        return is_listed or "input_cost_per_token" in self._options

    def cost(self, response: Any, usage: Usage) -> float | None:
        """None unless it is known. litellm says 0 for a name that it lacks, and for no usage."""
        if not usage.total_tokens:
            return None
        prices = [self._options.get(f"{side}_cost_per_token") for side in ("input", "output")]
        if prices[0] is not None and prices[1] is not None:
            saving = prices[0] - self._options.get("cache_read_input_token_cost", prices[0])
            whole = prices[0] * usage.prompt_tokens + prices[1] * usage.completion_tokens
            return float(whole - saving * usage.cached_tokens)
        return self._listed_cost(response)

    def _listed_cost(self, response: Any) -> float | None:
        # Groq's response names no provider, and litellm then cannot price it a second time.
        if cost := getattr(response, "_hidden_params", {}).get("response_cost"):
            return float(cost)
        with logged(f"find the price of {self._name}", Exception):
            if cost := litellm().completion_cost(completion_response=response):
                return float(cost)
            listed = litellm().model_cost.get(self._name, {})
            is_free = listed.get("input_cost_per_token") == listed.get("output_cost_per_token") == 0
            return 0.0 if is_free else None
        return None
