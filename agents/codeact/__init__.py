"""Run model-written Python in a disposable, locked-down sandbox."""

from codeact.agent import CodeAct
from codeact.errors import ModelError, NoAnswerError, SignatureError
from codeact.lm import LM
from codeact.prediction import HistoryEntry, Prediction, Usage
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
from codeact_harness.executors.pyodide import Pyodide
from codeact_harness.policy import Policy
from codeact_harness.results import Artifact, StepError, StepResult
from codeact_harness.sandbox import Sandbox
from codeact_harness.text import printable
from codeact_harness.tools import Tool

__all__ = [
    "LM",
    "Artifact",
    "AuditEvent",
    "CodeAct",
    "CodeActError",
    "ConfigError",
    "Container",
    "ExecutorError",
    "HistoryEntry",
    "ModelError",
    "NoAnswerError",
    "Policy",
    "PolicyError",
    "Prediction",
    "Pyodide",
    "Sandbox",
    "SandboxClosedError",
    "SignatureError",
    "StepError",
    "StepResult",
    "Tool",
    "TransferError",
    "Usage",
    "printable",
]
