"""Variables that a sandbox sets again whenever its guest has lost them."""

from collections.abc import Mapping
from typing import Any

from codeact_harness.policy import Policy
from codeact_harness.results import StepResult
from codeact_harness.session.payloads import encode_variables
from codeact_proto.codec import Kept


class Inputs:
    """Each name is either missing, or set since a known step. One sandbox uses it at a time."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self.kept = Kept()
        """For all that the sandbox sends, and not only for these."""
        self._set_at: dict[str, int] = {}
        self._encoded: tuple[list[str], bytearray] = [], bytearray()

    @property
    def missing(self) -> list[str]:
        return [name for name in self.values if name not in self._set_at]

    def update(self, values: Mapping[str, Any], policy: Policy) -> None:
        self._encoded = list(values), encode_variables(values, policy, self.kept)
        self.values |= values
        self._set_at = {name: step for name, step in self._set_at.items() if name not in values}

    def encode(self, policy: Policy, variables: Mapping[str, Any] | None = None) -> bytearray:
        """What is missing, and a step's own `variables`."""
        missing = {name: self.values[name] for name in self.missing}
        if not missing:
            return encode_variables(variables, policy, self.kept)
        if variables:
            return encode_variables({**missing, **variables}, policy, self.kept)
        if self._encoded[0] != list(missing):
            self._encoded = list(missing), encode_variables(missing, policy, self.kept)
        return self._encoded[1]

    def follow(self, result: StepResult, *, were_sent: bool = True) -> None:
        if result.ran and were_sent:
            self._set_at |= dict.fromkeys(self.missing, result.step)
        if result.state != "kept":
            self.roll_back(result.restored_step or 0)

    def roll_back(self, to: int = 0) -> None:
        self._set_at = {name: step for name, step in self._set_at.items() if step <= to}
