"""OpenTelemetry spans, by the GenAI conventions. Nothing is imported unless the program has."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from codeact.prediction import Usage

Attributes = dict[str, Any]

# Where the conventions' name is not litellm's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


@contextlib.contextmanager
def span(operation: str, subject: str, attributes: Attributes) -> Iterator[Attributes]:
    """What the block adds to the dict is set at the end. No prompt, code or value is recorded."""
    later: Attributes = {}
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer"):
        yield later
        return
    with trace.get_tracer("codeact").start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **attributes},
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield later
        except BaseException as error:
            later["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(later)
            if "error.type" in later:
                current.set_status(trace.StatusCode.ERROR)


def of_model(name: str) -> Attributes:
    provider, _, model = name.partition("/") if "/" in name else ("unknown", "", name)
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
    }


def of_usage(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
    }


def tool_span(name: str) -> contextlib.AbstractContextManager[Attributes]:
    return span("execute_tool", name, {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"})
