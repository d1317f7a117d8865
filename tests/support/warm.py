"""Imports what the tests will, so that it is compiled while the image is being built."""

import importlib

from codeact import LM, Predict
from tests.support.model_server import ModelServer

with ModelServer(['{"answer": "ok"}']) as server:
    Predict("question -> answer", lm=LM("openai/x", **server.options))(question="?")
for name in "agents dspy langchain.agents mcp.server pandas pydantic_ai smolagents uvicorn".split():  # noqa: SIM905
    importlib.import_module(name)
