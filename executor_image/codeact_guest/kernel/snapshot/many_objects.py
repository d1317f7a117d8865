"""Saves the many objects of one plain class without making each larger.

An object keeps its attributes in a compact form until something asks for its `__dict__`, as pickle
does. For a million small objects, that could fill the guest.
"""

import gc
import operator
from typing import Any

from codeact_guest.kernel.snapshot import rebuild

# So many are left to pickle, and show what attributes the rest will have.
_FEW = 500


class Reducer:
    """For one class, which has no say in how it is pickled."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._count = 0
        self._names: tuple[str, ...] = ()

    def __call__(self, value: Any) -> Any:
        """As `__reduce__` does, or None to leave the value to pickle."""
        self._count += 1
        if self._count < _FEW:
            return None
        items = self._compact_attributes(value)
        if items is None:
            self._learn_names(value)
            return None
        state = (self._names, items)
        return rebuild.blank, (self._kind, object), state, None, None, rebuild.fill_compactly

    def _compact_attributes(self, value: Any) -> tuple[Any, ...] | None:
        """None unless it has just the usual attributes. The collector knows what it holds."""
        held = [item for item in gc.get_referents(value) if item is not self._kind]
        if not held or len(held) != len(self._names):
            return None
        try:
            items = tuple([object.__getattribute__(value, name) for name in self._names])
        except AttributeError:
            return None
        return items if all(map(operator.is_, items, held)) else None

    def _learn_names(self, value: Any) -> None:
        names = tuple(object.__getattribute__(value, "__dict__"))
        on_class = [getattr(self._kind, name, None) for name in names if type(name) is str]
        has_descriptor = any(hasattr(type(item), "__set__") for item in on_class)
        # A class's default could pass for an attribute, but a dataclass's objects have them all.
        has_default = any(hasattr(self._kind, name) for name in names if type(name) is str)
        may_mislead = has_default and not hasattr(self._kind, "__dataclass_fields__")
        if len(on_class) == len(names) and not (has_descriptor or may_mislead):
            self._names = names
