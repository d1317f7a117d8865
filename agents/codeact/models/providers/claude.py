"""Claude caches a prompt only up to where it is asked to."""

from codeact.models.litellm import litellm
from codeact.models.providers.base import Provider, Request

_POINTS = "cache_control_injection_points"


class Claude(Provider):
    def adapt(self, request: Request, *, goes_on: bool) -> Request:
        is_old = self._name.startswith("bedrock/") and not self._is_listed_as_caching()
        if _POINTS in request or "cache_control" in request or is_old:
            return request
        roles = [message["role"] for message in request["messages"]]
        replies = [at for at, role in enumerate(roles) if role == "assistant"]
        # Runs share the system prompt. Where the last request ended is marked again, since a mark
        # finds an earlier one only within 20 blocks. A write costs a quarter more than no cache.
        marked = [0] if roles[0] == "system" else []
        marked += [at - 1 for at in replies[-1:]]
        marked += [len(roles) - 1] * goes_on
        return {**request, _POINTS: [{"location": "message", "index": at} for at in marked]}

    def _is_listed_as_caching(self) -> bool:
        return bool(litellm().utils.supports_prompt_caching(self._name))
