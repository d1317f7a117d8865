"""Objects that hash by their attributes.

pickle makes an object empty, and gives it its attributes afterwards. In a circle, it may put the
object into a set in between, where the object then cannot be found. So such an object is made with
the attributes that its hash needs.
"""

import contextlib
import copyreg
import enum
import types
from typing import Any

from codeact_guest.kernel.snapshot import rebuild

_ATOMS = (type(None), bool, int, float, complex, str, bytes)


def hashes_by_attributes(kind: type) -> bool:
    return type(kind.__hash__) is types.FunctionType and not issubclass(kind, enum.Enum)


def reduce(value: Any) -> Any:
    """As `__reduce__` does, or None to leave the value to pickle."""
    kind: Any = type(value)
    reduced = value.__reduce_ex__(5)
    if reduced[:2] != (vars(copyreg)["__newobj__"], (kind,)) or kind.__new__ is not object.__new__:
        return None
    attributes = _attributes(value)
    needed = {name: item for name, item in attributes.items() if _is_plain(item)}
    # Each of the others might lead back to the object, so as few as possible are taken.
    others = [name for name, item in attributes.items() if name not in needed and _has_hash(item)]
    for more in ([], *([name] for name in others), others):
        early = needed | {name: attributes[name] for name in more}
        with contextlib.suppress(Exception):
            if hash(rebuild.with_attributes(kind, early)) == hash(value):
                return rebuild.with_attributes, (kind, early), *reduced[2:]
    return None


def _attributes(value: Any) -> dict[str, Any]:
    """With its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if type(state) is tuple else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_plain, value))
    return type(value) in _ATOMS


def _has_hash(value: Any) -> bool:
    """One that follows from its content."""
    kind: Any = type(value)
    return kind.__hash__ not in (None, object.__hash__)
