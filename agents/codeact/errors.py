"""Errors of the agent. The sandbox's own are in codeact_harness.errors."""

from codeact_harness.errors import CodeActError, ConfigError


class SignatureError(ConfigError):
    """A signature is malformed, or a call's inputs do not fit it."""


class ModelError(CodeActError):
    """The model cannot be reached or refuses the request. Fix its name, key or limits."""


class ContextWindowError(ModelError):
    """The conversation is too long for the model. An agent shortens it and tries again."""


class NoAnswerError(CodeActError):
    """The run ended and the model never gave an answer that fits the signature."""


class StoreError(CodeActError):
    """A `Store`'s database cannot be reached, has failed, or holds a damaged conversation."""
