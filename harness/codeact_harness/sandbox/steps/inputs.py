"""Variables that a sandbox sets again whenever its guest has lost them."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from codeact_harness.policy import Policy
from codeact_harness.session.payloads import encode_variables
from codeact_proto.codec import Kept


class Inputs:
    """Each is either missing, or has been set since a known step. Threads may share it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self.kept = Kept()
        """What stays on the host of all that the sandbox sends, and not only of these."""
        self._set_at: dict[str, int] = {}
        self._released: set[str] = set()
        self._encoded_values: dict[str, Any] = {}
        self._encoded = bytearray()
        self._lock = threading.RLock()

    @property
    def missing(self) -> list[str]:
        return list(self.missing_values())

    def missing_values(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in self.values.items() if name not in self._set_at}

    def update(self, values: Mapping[str, Any], policy: Policy) -> None:
        """Raise at once if one cannot be sent."""
        self._add(values, encode_variables(values, policy, self.kept))

    def adopt(self, other: "Inputs", policy: Policy) -> None:
        """Take over a call's inputs, without encoding them again."""
        self.kept.extend(other.kept)
        self._add(other.values, other.encode(other.values, None, policy))

    def encode(
        self, inputs: Mapping[str, Any], variables: Mapping[str, Any] | None, policy: Policy
    ) -> bytearray:
        """Some of these inputs, with a step's own `variables`."""
        if not inputs:
            return encode_variables(variables, policy, self.kept)
        if variables:
            return encode_variables({**inputs, **variables}, policy, self.kept)
        with self._lock:
            if not _are_same(inputs, self._encoded_values):
                self._encoded = encode_variables(inputs, policy, self.kept)
                self._encoded_values = dict(inputs)
            return self._encoded

    def mark_set(self, sent: Mapping[str, Any], step: int) -> None:
        """One that has been given a new value since it was sent is still missing."""
        with self._lock:
            for name, value in sent.items():
                if name in self.values and self.values[name] is value:
                    self._set_at[name] = step

    def roll_back(self, to: int = 0) -> None:
        """The guest's state is that of the end of this step again."""
        with self._lock:
            self._set_at = {name: step for name, step in self._set_at.items() if step <= to}

    def release(self, names: Iterable[str]) -> None:
        """Their call is over, so these are needed only until a snapshot has them."""
        with self._lock:
            self._released |= self.values.keys() & set(names)

    def drop_saved(self) -> None:
        """A snapshot has just been taken."""
        with self._lock:
            self.forget(self._released & self._set_at.keys())

    def start_over(self) -> None:
        with self._lock:
            self.forget(self._released)
            self.roll_back()

    def forget(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in list(names):
                self.values.pop(name, None)
                self._set_at.pop(name, None)
                self._released.discard(name)
                if name in self._encoded_values:
                    self._encoded_values = {}
                    self._encoded = bytearray()

    def _add(self, values: Mapping[str, Any], encoded: bytearray) -> None:
        with self._lock:
            self.forget(values)
            self.values.update(values)
            self._encoded_values = dict(values)
            self._encoded = encoded


def _are_same(these: Mapping[str, Any], those: Mapping[str, Any]) -> bool:
    return these.keys() == those.keys() and all(these[name] is those[name] for name in these)
