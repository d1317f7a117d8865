"""The host calls these around an agent's `setup`: whether it must run, and what it has defined.

What is known of it is kept in a variable, so that it is saved and lost with what it describes.
"""

import inspect
import sys
import textwrap
from types import ModuleType
from typing import Any

from codeact_guest.kernel.assignments import describe_variable

_RECORD = "_codeact_setup"
_MAX_MEMBERS = 30
_MAX_DOC = 600
_MAX_SIGNATURE = 500

Namespace = dict[str, Any]
Definitions = dict[str, str]

_before: Namespace = {}


def begin(namespace: Namespace, digest: str) -> Definitions | None:
    """Return what it has defined, if that is all there. Otherwise it must run."""
    known_digest, definitions = namespace.get(_RECORD, ("", {}))
    if known_digest == digest and definitions.keys() <= namespace.keys():
        return dict(definitions)
    _before.clear()
    _before.update(namespace)
    return None


def end(namespace: Namespace, digest: str) -> Definitions:
    """If it has run before, the data that it defined then keeps its present value."""
    known_digest, earlier = _before.get(_RECORD, ("", {}))
    names = [
        name
        for name, value in namespace.items()
        if name not in _before or _before[name] is not value or name in earlier
    ]
    for name in earlier.keys() & _before.keys():
        value = _before[name]
        if known_digest == digest or not (callable(value) or isinstance(value, ModuleType)):
            namespace[name] = value
    _before.clear()
    definitions = {name: _describe(name, namespace[name]) for name in names if name[:1] != "_"}
    namespace[_RECORD] = (digest, definitions)
    return dict(definitions)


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
