"""Run model-written Python in a disposable, locked-down sandbox."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from codeact.budget import Budget
    from codeact.code_agent import CodeAct
    from codeact.errors import ContextWindowError, ModelError, NoAnswerError, SignatureError
    from codeact.integrations.dspy_types import (
        CodeExecutionError,
        CodeInterpreterError,
        FinalOutput,
    )
    from codeact.integrations.interpreter import PythonInterpreter
    from codeact.integrations.smolagents import SmolagentsExecutor
    from codeact.lm import LM
    from codeact.predict import Predict
    from codeact.prediction import HistoryEntry, Prediction, Usage
    from codeact.react import ReAct
    from codeact.records.loading import RunRecord, load_run
    from codeact.script_tool import ScriptTool
    from codeact.signature import InputField, OutputField, Signature
    from codeact.tool_calls import ToolCall, ToolCalls
    from codeact.vault import Vault
    from codeact_harness.audit import AuditEvent
    from codeact_harness.errors import (
        CodeActError,
        ConfigError,
        ExecutorError,
        PolicyError,
        SandboxClosedError,
        TransferError,
    )
    from codeact_harness.executors.container import Container
    from codeact_harness.executors.kubernetes import Kubernetes
    from codeact_harness.executors.pyodide import Pyodide
    from codeact_harness.policy import Policy
    from codeact_harness.pool import Pool
    from codeact_harness.results import Artifact, StepError, StepResult
    from codeact_harness.sandbox import Sandbox
    from codeact_harness.text import printable
    from codeact_harness.tools.tool import Tool
    from codeact_harness.tools.toolset import Toolset, tool

# Each is imported on first use, so that a program pays only for what it uses.
_HOMES = {
    "codeact.budget": "Budget",
    "codeact.code_agent": "CodeAct",
    "codeact.errors": "ContextWindowError ModelError NoAnswerError SignatureError",
    "codeact.integrations.dspy_types": "CodeExecutionError CodeInterpreterError FinalOutput",
    "codeact.integrations.interpreter": "PythonInterpreter",
    "codeact.integrations.smolagents": "SmolagentsExecutor",
    "codeact.lm": "LM",
    "codeact.predict": "Predict",
    "codeact.prediction": "HistoryEntry Prediction Usage",
    "codeact.react": "ReAct",
    "codeact.records.loading": "RunRecord load_run",
    "codeact.script_tool": "ScriptTool",
    "codeact.signature": "InputField OutputField Signature",
    "codeact.tool_calls": "ToolCall ToolCalls",
    "codeact.vault": "Vault",
    "codeact_harness.audit": "AuditEvent",
    "codeact_harness.errors": (
        "CodeActError ConfigError ExecutorError PolicyError SandboxClosedError TransferError"
    ),
    "codeact_harness.executors.container": "Container",
    "codeact_harness.executors.kubernetes": "Kubernetes",
    "codeact_harness.executors.pyodide": "Pyodide",
    "codeact_harness.policy": "Policy",
    "codeact_harness.pool": "Pool",
    "codeact_harness.results": "Artifact StepError StepResult",
    "codeact_harness.sandbox": "Sandbox",
    "codeact_harness.text": "printable",
    "codeact_harness.tools.tool": "Tool",
    "codeact_harness.tools.toolset": "Toolset tool",
}

__all__ = [
    "LM",
    "Artifact",
    "AuditEvent",
    "Budget",
    "CodeAct",
    "CodeActError",
    "CodeExecutionError",
    "CodeInterpreterError",
    "ConfigError",
    "Container",
    "ContextWindowError",
    "ExecutorError",
    "FinalOutput",
    "HistoryEntry",
    "InputField",
    "Kubernetes",
    "ModelError",
    "NoAnswerError",
    "OutputField",
    "Policy",
    "PolicyError",
    "Pool",
    "Predict",
    "Prediction",
    "Pyodide",
    "PythonInterpreter",
    "ReAct",
    "RunRecord",
    "Sandbox",
    "SandboxClosedError",
    "ScriptTool",
    "Signature",
    "SignatureError",
    "SmolagentsExecutor",
    "StepError",
    "StepResult",
    "Tool",
    "ToolCall",
    "ToolCalls",
    "Toolset",
    "TransferError",
    "Usage",
    "Vault",
    "load_run",
    "printable",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(importlib.import_module(module), name)
                return value
        raise AttributeError(f"module 'codeact' has no attribute {name!r}")

    def __dir__():
        return __all__
