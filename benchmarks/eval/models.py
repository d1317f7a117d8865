"""One model, in the form that each framework takes. Both cache their replies and note each call."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from benchmarks.eval.reply_cache import ReplyCache
from codeact import LM, Usage
from codeact.messages import NativeCall, Reply
from codeact.models.litellm import litellm
from codeact_harness.common import block_on

litellm()  # Ours loads it offline, so that must come before smolagents does.

import smolagents  # noqa: E402


@dataclass(frozen=True)
class Model:
    name: str
    """As litellm knows it."""
    options: dict[str, Any]
    """Those that can change a reply."""
    connection: dict[str, Any]
    """Those that cannot, such as a local server's port."""
    cache: ReplyCache

    @functools.cached_property
    def lm(self) -> LM:
        """One for all tasks, as an application has: it learns when to stop the model early."""
        return LM(self.name, **self.options, **self.connection)


@dataclass(frozen=True)
class Call:
    messages: list[dict[str, Any]]
    reply: str
    prompt_tokens: int
    completion_tokens: int


class OurModel(LM):
    def __init__(self, model: Model, calls: list[Call]) -> None:
        super().__init__(model.name, **model.options, **model.connection)
        self._model = model
        self._calls = calls

    async def complete(self, messages, tools, *rest):
        def ask():
            return dataclasses.asdict(block_on(self._model.lm.complete(messages, tools, *rest)))

        request = [self._model.name, self._model.options, messages, list(tools)]
        stored = self._model.cache.reply(request, ask)
        stored["usage"] = Usage(**stored["usage"])
        stored["calls"] = [NativeCall(**call) for call in stored["calls"]]
        reply = Reply(**stored)
        said = reply.text + "".join(f"\n{call.name}({call.arguments})" for call in reply.calls)
        usage = reply.usage
        self._calls.append(Call(messages, said, usage.prompt_tokens, usage.completion_tokens))
        return reply


class SmolagentsModel(smolagents.LiteLLMModel):
    def __init__(self, model: Model, calls: list[Call]) -> None:
        super().__init__(model.name, **model.options, **model.connection)
        self._model = model
        self._calls = calls

    def generate(self, messages, stop_sequences=None, **options):
        def ask():
            reply = smolagents.LiteLLMModel.generate(self, messages, stop_sequences, **options)
            usage = reply.token_usage
            return {
                "text": reply.content or "",
                "tokens": [usage.input_tokens, usage.output_tokens],
            }

        sent = smolagents.models.get_clean_message_list(messages, flatten_messages_as_text=True)
        request = [self._model.name, self._model.options, sent, stop_sequences]
        stored = self._model.cache.reply(request, ask)
        self._calls.append(Call(sent, stored["text"], *stored["tokens"]))
        usage = smolagents.TokenUsage(*stored["tokens"])
        return smolagents.ChatMessage("assistant", stored["text"], token_usage=usage)
