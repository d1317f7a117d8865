"""Converts values to type hints, exactly or not at all."""

from codeact_harness.common.validation.changed import validate_changed
from codeact_harness.common.validation.conversions import as_json, without_numpy
from codeact_harness.common.validation.validator import Validator

__all__ = ["Validator", "as_json", "validate_changed", "without_numpy"]
