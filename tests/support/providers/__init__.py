"""Servers on loopback that speak a provider's format, and refuse what its docs say it refuses.

Only their words are scripted.
"""

from tests.support.providers.anthropic import Anthropic
from tests.support.providers.base import Fail, Say
from tests.support.providers.gemini import Gemini
from tests.support.providers.ollama import Ollama
from tests.support.providers.openai import Cerebras, OpenAI, OpenRouter
from tests.support.providers.responses import OpenAIResponses

__all__ = [
    "PROVIDERS",
    "Anthropic",
    "Cerebras",
    "Fail",
    "Gemini",
    "Ollama",
    "OpenAI",
    "OpenAIResponses",
    "OpenRouter",
    "Say",
]

PROVIDERS = [OpenAI, Anthropic, Gemini, Ollama, OpenRouter]
