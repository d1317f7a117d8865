"""What a provider needs beyond what litellm does for it."""

from collections.abc import Mapping
from typing import Any

from codeact.models.providers.base import Provider
from codeact.models.providers.claude import Claude
from codeact.models.providers.ollama import Ollama

__all__ = ["Provider", "provider_of"]

# Those that pass a cache_control on to Claude. With none in the name, it is Anthropic.
_SERVE_CLAUDE = ("", "anthropic", "azure_ai", "bedrock", "litellm_proxy", "openrouter", "vertex_ai")


def provider_of(name: str, options: Mapping[str, Any]) -> Provider:
    prefix = options.get("custom_llm_provider") or (name.partition("/")[0] if "/" in name else "")
    if prefix in ("ollama", "ollama_chat"):
        return Ollama(name, options)
    is_claude = prefix in _SERVE_CLAUDE and "claude" in name.lower()
    return (Claude if is_claude else Provider)(name, options)
