"""Run model-written Python in a disposable, locked-down sandbox."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from codeact.agents.codeact import CodeAct
    from codeact.agents.predict import Predict
    from codeact.agents.react import ReAct
    from codeact.budget import Budget
    from codeact.conversations.conversation import Conversation
    from codeact.conversations.journal.approvals import ApprovalPending, PendingApproval
    from codeact.conversations.past_calls import PastCall
    from codeact.conversations.store.store import Store
    from codeact.errors import (
        ContextWindowError,
        ModelError,
        NoAnswerError,
        SignatureError,
        StoreError,
    )
    from codeact.integrations.deepagents import DeepAgentsBackend as DeepAgentsBackend
    from codeact.integrations.dspy.interpreter import PythonInterpreter
    from codeact.integrations.dspy.types import (
        CodeExecutionError,
        CodeInterpreterError,
        FinalOutput,
    )
    from codeact.integrations.function import code_tool
    from codeact.integrations.inspect_ai import InspectConfig as InspectConfig
    from codeact.integrations.pydantic_ai import PydanticAIWorkspace
    from codeact.integrations.smolagents import SmolagentsExecutor
    from codeact.judge.case import Case
    from codeact.judge.judge import Judge
    from codeact.judge.languages import Language
    from codeact.judge.report import CaseResult, Report
    from codeact.models.lm import LM
    from codeact.prediction import HistoryEntry, Prediction, Usage
    from codeact.records.loading import RunRecord, load_run
    from codeact.script_tools.tool import ScriptTool
    from codeact.script_tools.vault import Vault
    from codeact.signatures.classes import InputField, OutputField, Signature
    from codeact.signatures.tool_calls import ToolCall, ToolCalls
    from codeact_harness.audit import AuditEvent
    from codeact_harness.common.text import printable
    from codeact_harness.errors import (
        CodeActError,
        ConfigError,
        ConflictError,
        ExecutorError,
        PolicyError,
        SandboxClosedError,
        TransferError,
    )
    from codeact_harness.executors.bubblewrap import Bubblewrap
    from codeact_harness.executors.container import Container
    from codeact_harness.executors.kubernetes import Kubernetes
    from codeact_harness.executors.pyodide import Pyodide
    from codeact_harness.executors.remote import Remote
    from codeact_harness.file import File
    from codeact_harness.policy.policy import Policy
    from codeact_harness.pool import Pool
    from codeact_harness.results import Artifact, ExecResult, StepError, StepResult
    from codeact_harness.sandbox.process import Process
    from codeact_harness.sandbox.sandbox import Sandbox
    from codeact_harness.sandbox.snapshots.snapshot import Snapshot
    from codeact_harness.tools.current_call import CurrentCall, current_call
    from codeact_harness.tools.tool import Tool
    from codeact_harness.tools.toolset import Toolset, tool

# Each is imported on first use, so that a program pays only for what it uses.
_HOMES = {
    "codeact.budget": "Budget",
    "codeact.agents.codeact": "CodeAct",
    "codeact.conversations.conversation": "Conversation",
    "codeact.conversations.journal.approvals": "ApprovalPending PendingApproval",
    "codeact.conversations.past_calls": "PastCall",
    "codeact.conversations.store.store": "Store",
    "codeact.errors": "ContextWindowError ModelError NoAnswerError SignatureError StoreError",
    "codeact.integrations.dspy.types": "CodeExecutionError CodeInterpreterError FinalOutput",
    "codeact.integrations.dspy.interpreter": "PythonInterpreter",
    "codeact.integrations.function": "code_tool",
    "codeact.integrations.deepagents": "DeepAgentsBackend",
    "codeact.integrations.inspect_ai": "InspectConfig",
    "codeact.integrations.pydantic_ai": "PydanticAIWorkspace",
    "codeact.integrations.smolagents": "SmolagentsExecutor",
    "codeact.judge.case": "Case",
    "codeact.judge.judge": "Judge",
    "codeact.judge.languages": "Language",
    "codeact.judge.report": "CaseResult Report",
    "codeact.models.lm": "LM",
    "codeact.agents.predict": "Predict",
    "codeact.prediction": "HistoryEntry Prediction Usage",
    "codeact.agents.react": "ReAct",
    "codeact.records.loading": "RunRecord load_run",
    "codeact.script_tools.tool": "ScriptTool",
    "codeact.signatures.classes": "InputField OutputField Signature",
    "codeact.signatures.tool_calls": "ToolCall ToolCalls",
    "codeact.script_tools.vault": "Vault",
    "codeact_harness.audit": "AuditEvent",
    "codeact_harness.errors": (
        "CodeActError ConfigError ConflictError ExecutorError PolicyError SandboxClosedError "
        "TransferError"
    ),
    "codeact_harness.executors.bubblewrap": "Bubblewrap",
    "codeact_harness.executors.container": "Container",
    "codeact_harness.executors.kubernetes": "Kubernetes",
    "codeact_harness.executors.pyodide": "Pyodide",
    "codeact_harness.executors.remote": "Remote",
    "codeact_harness.file": "File",
    "codeact_harness.policy.policy": "Policy",
    "codeact_harness.pool": "Pool",
    "codeact_harness.results": "Artifact ExecResult StepError StepResult",
    "codeact_harness.sandbox.process": "Process",
    "codeact_harness.sandbox.sandbox": "Sandbox",
    "codeact_harness.sandbox.snapshots.snapshot": "Snapshot",
    "codeact_harness.common.text": "printable",
    "codeact_harness.tools.current_call": "CurrentCall current_call",
    "codeact_harness.tools.tool": "Tool",
    "codeact_harness.tools.toolset": "Toolset tool",
}

# DeepAgentsBackend and InspectConfig need their extras to be imported, so `*` leaves them out.
__all__ = [
    "LM",
    "ApprovalPending",
    "Artifact",
    "AuditEvent",
    "Bubblewrap",
    "Budget",
    "Case",
    "CaseResult",
    "CodeAct",
    "CodeActError",
    "CodeExecutionError",
    "CodeInterpreterError",
    "ConfigError",
    "ConflictError",
    "Container",
    "ContextWindowError",
    "Conversation",
    "CurrentCall",
    "ExecResult",
    "ExecutorError",
    "File",
    "FinalOutput",
    "HistoryEntry",
    "InputField",
    "Judge",
    "Kubernetes",
    "Language",
    "ModelError",
    "NoAnswerError",
    "OutputField",
    "PastCall",
    "PendingApproval",
    "Policy",
    "PolicyError",
    "Pool",
    "Predict",
    "Prediction",
    "Process",
    "PydanticAIWorkspace",
    "Pyodide",
    "PythonInterpreter",
    "ReAct",
    "Remote",
    "Report",
    "RunRecord",
    "Sandbox",
    "SandboxClosedError",
    "ScriptTool",
    "Signature",
    "SignatureError",
    "SmolagentsExecutor",
    "Snapshot",
    "StepError",
    "StepResult",
    "Store",
    "StoreError",
    "Tool",
    "ToolCall",
    "ToolCalls",
    "Toolset",
    "TransferError",
    "Usage",
    "Vault",
    "code_tool",
    "current_call",
    "load_run",
    "printable",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                importlib.import_module("codeact_harness.errors").check_system()
                value = globals()[name] = getattr(importlib.import_module(module), name)
                return value
        raise AttributeError(f"module 'codeact' has no attribute {name!r}")

    def __dir__():
        return __all__
