"""The host calls these around an agent's `setup`: whether it must run, and what it has defined.

What is known of it is kept in a variable, so that it is saved and lost with what it describes.
"""

import hashlib
import inspect
import sys
import textwrap
from types import ModuleType
from typing import Any

from codeact_guest.kernel.assignments import describe_variable
from codeact_proto import codec

_RECORD = "_codeact_setup"
_MAX_MEMBERS = 30
_MAX_DOC = 600
_MAX_SIGNATURE = 500
_MAX_COMPARED = 1 << 20

Namespace = dict[str, Any]
# For each name, its stub and a fingerprint of its first value.
Record = dict[str, tuple[str, bytes | None]]

_before: Namespace = {}


def begin(namespace: Namespace, digest: str, inputs: list[str], afresh: bool) -> list[Any] | None:
    """Return its stubs, if all that it has defined is there. Otherwise it must run."""
    known_digest, record = namespace.get(_RECORD, ("", {}))
    if not afresh and known_digest == digest and record.keys() <= namespace.keys():
        return _stubs(record)
    _before.clear()
    _before.update(namespace)
    for name in record.keys() - set(inputs):
        namespace.pop(name, None)
    return None


def take_back(namespace: Namespace) -> None:
    """It has failed, so each name is as it was."""
    if _before:
        for name in namespace.keys() - _before.keys():
            del namespace[name]
        namespace.update(_before)
        _before.clear()


def end(namespace: Namespace, digest: str, afresh: bool) -> list[Any]:
    """Unless it has run `afresh`, what steps have made of its earlier names stays."""
    known_digest, earlier = _before.get(_RECORD, ("", {}))
    record: Record = {
        name: (_describe(name, value), _fingerprint(value))
        for name, value in namespace.items()
        if name in earlier or name not in _before or _before[name] is not value
        if not name.startswith("__")
    }
    for name in earlier.keys() & _before.keys():
        value = _before[name]
        is_outdated = known_digest != digest and _is_as_defined(value, earlier[name][1])
        if name not in namespace or not (afresh or is_outdated):
            namespace[name] = value
    _before.clear()
    namespace[_RECORD] = (digest, record)
    return _stubs(record)


def _stubs(record: Record) -> list[Any]:
    return [(name, stub) for name, (stub, _) in record.items() if not name.startswith("_")]


def _fingerprint(value: Any) -> bytes | None:
    try:
        return hashlib.sha256(codec.encode(value, _MAX_COMPARED)).digest()
    except codec.CodecError:
        return None


def _is_as_defined(value: Any, fingerprint: bytes | None) -> bool:
    if callable(value) or isinstance(value, ModuleType):
        return True
    return fingerprint is not None and fingerprint == _fingerprint(value)


def _describe(name: str, value: Any) -> str:
    if isinstance(value, ModuleType):
        return "\n".join([f"{name}, the module {value.__name__}", *_members(name, value)])
    if inspect.isclass(value):
        methods = [
            _stub(f"{name}.{member}", method)
            for member, method in vars(value).items()
            if member[:1] != "_" and inspect.isfunction(method)
        ]
        return "\n".join([_stub(name, value), *methods[:_MAX_MEMBERS]])
    if inspect.isroutine(value):
        return _stub(name, value)
    return describe_variable(name, value)


def _members(name: str, module: ModuleType) -> list[str]:
    """A model knows the standard library, and the large libraries."""
    top = module.__name__.partition(".")[0]
    members = {
        member: value
        for member, value in vars(module).items()
        if member[:1] != "_"
        and (inspect.isclass(value) or inspect.isroutine(value))
        and str(getattr(value, "__module__", "")).partition(".")[0] == top
    }
    if top in sys.stdlib_module_names or len(members) > _MAX_MEMBERS:
        return []
    return [_describe(f"{name}.{member}", value) for member, value in members.items()]


def _stub(name: str, function: Any) -> str:
    try:
        signature = str(inspect.signature(function))
    except (TypeError, ValueError):
        signature = "(...)"
    if len(signature) > _MAX_SIGNATURE:
        signature = "(...)"
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    summary = inspect.cleandoc(str(function.__doc__ or "")).partition("\n\n")[0][:_MAX_DOC]
    return f"{prefix}{name}{signature}\n{textwrap.indent(summary, '    ')}".rstrip()
