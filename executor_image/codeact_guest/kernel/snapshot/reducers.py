"""How to save what pickle and cloudpickle would refuse, or would bring back altered.

Each returns what `__reduce__` would, or None to leave the value to them.
"""

import collections
import enum
import functools
import io
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from codeact_guest.kernel.settings import seeds
from codeact_guest.kernel.snapshot import hashing, many_objects, rebuild
from codeact_guest.kernel.snapshot.job import LeftOut

Reducer = Callable[[Any], Any]

_Cached: Any = type(functools.cache(id))
_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs__"}
_HOOKS |= {"__getnewargs_ex__", "__slots__"}
_BASES = (collections.OrderedDict, collections.defaultdict, dict, list, object)
_IS_PYTHON_CLASS = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_MEMBERS_OWN = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}


def for_kind(kind: type) -> Reducer | None:
    name = f"{kind.__module__}.{kind.__name__}"
    if kind is types.CellType:
        return _cell
    if kind is _Cached:
        return _cached
    if kind is typing.NewType or name == "typing.TypeAliasType":
        return _alias
    if name == "numpy.ndarray":
        return _view
    if name == "numpy.memmap":
        return _mapped
    if name.startswith("_io.") and not issubclass(kind, io.StringIO | io.BytesIO):
        return _file
    if any(base.__name__ == "NDFrame" for base in kind.__mro__):
        return _frame
    if name == "random.Random":
        return _generator
    if any(f"{base.__module__}.{base.__name__}" == "logging.Handler" for base in kind.__mro__):
        return _handler
    if issubclass(kind, BaseException):
        has_own = any(isinstance(getattr(kind, one, None), types.FunctionType) for one in _HOOKS)
        return None if has_own else _exception
    base = _plain_base(kind)
    if base and (base is not object or _runs_code_as_it_loads(kind)):
        return functools.partial(_instance, base)
    if hashing.hashes_by_attributes(kind):
        return hashing.reduce
    return many_objects.Reducer(kind) if base and kind.__dictoffset__ else None


def is_named(value: Any) -> bool:
    """Whether a library has it under its name."""
    found: Any = sys.modules.get(getattr(value, "__module__", "__main__"))
    for name in getattr(value, "__qualname__", "<>").split("."):
        found = getattr(found, name, None)
    return found is value and value.__module__ != "__main__"


def with_all_of_class(kind: Any, reduced: Any) -> Any:
    """Add to cloudpickle's: an enum's aliases and its members' attributes, and slots."""
    make, arguments, (body, more), *_, fill = reduced
    arguments = list(arguments)
    members = {}
    if issubclass(kind, enum.Enum):
        members = kind.__members__
        arguments[3] = {name: member.value for name, member in members.items()}
    else:
        if "__slots__" in vars(kind) and not issubclass(kind, tuple):
            arguments[3] |= {"__slots__": kind.__slots__}
        make, arguments = rebuild.without_hooks, [make, *arguments]
    body = {
        name: item
        for name, item in body.items()
        if name not in members and type(item) is not types.MemberDescriptorType
    }
    attributes = {
        name: {key: item for key, item in vars(member).items() if key not in _MEMBERS_OWN}
        for name, member in members.items()
    }
    return make, tuple(arguments), (fill, (body, more), attributes), None, None, rebuild.fill_class


def dispatcher(function: Any) -> Any:
    """What `singledispatch` makes."""
    if function.__code__.co_qualname != "singledispatch.<locals>.wrapper":
        return None
    registry = dict(function.registry)
    return functools.singledispatch, (registry[object],), registry, None, None, rebuild.register


def _cell(cell: types.CellType) -> Any:
    """It is filled afterwards, since it may hold the function whose cell it is."""
    try:
        return rebuild.cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:
        return rebuild.cell, ()


def _cached(cached: Any) -> Any:
    """pickle would only note its name."""
    if is_named(cached):
        return None
    return rebuild.cached, (cached.__wrapped__, cached.cache_parameters())


def _alias(alias: Any) -> Any:
    if alias.__module__ != "__main__" or getattr(alias, "__type_params__", ()):
        return None
    meaning = alias.__supertype__ if type(alias) is typing.NewType else alias.__value__
    return rebuild.alias, (type(alias), alias.__name__, meaning)


def _view(array: Any) -> Any:
    """Only if something else holds its base too. numpy swaps foreign bytes as it loads them."""
    if type(array.base) is not type(array) or sys.getrefcount(array.base) <= 2:
        return None
    base = array.base
    if not (array.size and base.flags.forc and base.dtype.isnative) or base.dtype.hasobject:
        return None
    offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    layout = array.shape, array.dtype, base, offset, array.strides
    return rebuild.view, (layout, array.flags.writeable)


def _frame(frame: Any) -> Any:
    """pandas does not pickle that a frame must copy what it shares before it writes."""
    if not any(block.refs.has_reference() for block in frame._mgr.blocks):
        return None
    return *frame.__reduce_ex__(5)[:3], None, None, rebuild.fill_sharing_frame


def _generator(generator: Any) -> Any:
    if not seeds.is_unseeded(generator):
        return None
    return type(generator), (), generator.getstate(), None, None, rebuild.fill_unseeded


def _handler(handler: Any) -> Any:
    """A log's handler gets a new lock. Its file is opened again, to add to, when it is needed."""
    attributes = {name: item for name, item in vars(handler).items() if name != "lock"}
    if "baseFilename" in attributes:
        attributes.update(stream=None, mode="a", _builtin_open=None)
    return rebuild.blank, (type(handler), object), attributes, None, None, rebuild.fill_handler


def _mapped(_: object) -> Any:
    raise LeftOut("it is mapped from a file")


def _file(file: Any) -> Any:
    """Each `with open(...) as f` leaves a closed one, which is no loss worth naming."""
    if not file.closed:
        raise LeftOut("it is an open file")
    return rebuild.closed_file, (getattr(file, "name", ""), isinstance(file, io.TextIOWrapper))


def _exception(error: BaseException) -> Any:
    """pickle would give its message to its `__init__`, which may take something else."""
    reduced: Any = error.__reduce__()
    cause = {"__cause__": error.__cause__} if error.__cause__ else {}
    state = {**(reduced[2] if reduced[2:] else {}), **cause}
    return rebuild.exception, (type(error), reduced[1]), state or None


def _plain_base(kind: type) -> Any:
    """The builtin below a class that is written in Python, and has no say in how it is pickled."""
    own = _own_classes(kind)
    if not own or issubclass(kind, type | enum.Enum) or _defined_names(kind) & _HOOKS:
        return None
    if not all(one.__flags__ & _IS_PYTHON_CLASS and "__new__" not in _native(one) for one in own):
        return None
    return next(base for base in _BASES if issubclass(kind, base))


def _runs_code_as_it_loads(kind: type) -> bool:
    """pickle would call these methods before the object has its attributes."""
    names = _defined_names(kind)
    return "__getattr__" in names or ("__new__" in names and kind.__module__ == "__main__")


def _own_classes(kind: type) -> list[type]:
    builtins = (*_BASES, collections.Counter, typing.Generic)
    return [base for base in kind.__mro__ if base not in builtins]


def _defined_names(kind: type) -> set[str]:
    entries = (entry for base in _own_classes(kind) for entry in vars(base).items())
    return {name for name, item in entries if not _is_empty(item)}


def _is_empty(item: object) -> bool:
    """As the `__slots__` of a mixin are."""
    return type(item) is tuple and not item


def _native(kind: type) -> set[str]:
    return {name for name, item in vars(kind).items() if type(item) is types.BuiltinFunctionType}


def _instance(base: Any, value: Any) -> Any:
    items = []
    if base is list:
        items = list.copy(value)
    elif base is not object:
        items = list(base.items(value))
    factory = value.default_factory if base is collections.defaultdict else None
    attributes = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    state = base, items, factory, attributes
    return rebuild.blank, (type(value), base), state, None, None, rebuild.fill_instance
