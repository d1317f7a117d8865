"""What a snapshot's pickles call. These names and arguments are part of its format."""

import contextlib
import functools
import importlib.util
import linecache
import marshal
import os
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from codeact_guest.kernel.notebook import cell as cells
from codeact_guest.kernel.notebook import syntax
from codeact_guest.kernel.settings import seeds
from codeact_guest.kernel.snapshot.job import LeftOut
from codeact_proto.codec import stand_ins

host_classes: Sequence[str] = ()


def module(name: str) -> types.ModuleType:
    """As a step would, since some modules are provided only to those."""
    if name not in sys.modules:
        eval("load(name)", _steps(), {"load": __import__, "name": name})
    return sys.modules[name]


def code(
    magic: bytes, data: bytes, source: str, path: str, name: str, line: int, cell_names: object
) -> Any:
    """Bytecode belongs to one version of Python. Another compiles the step's source again.

    Only version 1 of the format gives the `source` here.
    """
    if source and path not in linecache.cache:
        cells.remember(source, path)
    if magic == importlib.util.MAGIC_NUMBER:
        return marshal.loads(data)
    found = _compiled(path).get((name, line, cell_names), [])
    if len(found) != 1:
        raise LeftOut("its code was made by another version of Python")
    return found[0]


@functools.lru_cache(maxsize=16)
def _compiled(path: str) -> dict[object, list[types.CodeType]]:
    source = "".join(linecache.getlines(path)) if path.startswith("<step ") else ""
    found: dict[object, list[types.CodeType]] = {}
    with contextlib.suppress(SyntaxError):
        for one in _inside(compile(syntax.parse(source, path), path, "exec", syntax.FLAGS, True)):
            found.setdefault((one.co_name, one.co_firstlineno, one.co_freevars), []).append(one)
    return found


def _inside(outer: types.CodeType) -> Iterator[types.CodeType]:
    for one in outer.co_consts:
        if isinstance(one, types.CodeType):
            yield one
            yield from _inside(one)


def cell() -> types.CellType:
    return types.CellType()


def fill_cell(empty: types.CellType, state: tuple[object]) -> None:
    (empty.cell_contents,) = state


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def without_hooks(make: Any, metaclass: type, name: str, bases: Any, *more: Any) -> Any:
    """What the steps' own hooks did when the class was first made is in the snapshot already."""
    parents = {one for base in types.resolve_bases(bases) for one in base.__mro__}
    hooks = [(one, "__init_subclass__") for one in parents]
    hooks += [(one, hook) for one in metaclass.__mro__ for hook in ("__new__", "__init__")]
    with contextlib.ExitStack() as put_back:
        for kind, hook in hooks:
            if kind.__module__ == "__main__" and hook in vars(kind):
                put_back.callback(type.__setattr__, kind, hook, vars(kind)[hook])
                type.__delattr__(kind, hook)
        return make(metaclass, name, bases, *more)


def fill_class(kind: Any, state: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    fill, body, members = state
    fill(kind, body)
    for name, attributes in members.items():
        vars(kind.__members__[name]).update(attributes)


def register(function: Any, registry: dict[type, Any]) -> None:
    for kind, implementation in registry.items():
        function.register(kind, implementation)


def alias(kind: Any, name: str, meaning: object) -> Any:
    """It takes its module from whoever makes it."""
    given = {"kind": kind, "name": name, "meaning": meaning}
    return eval("(lambda *given: given[0](*given[1:]))(kind, name, meaning)", _steps(), given)


def exception(kind: Any, arguments: tuple[object, ...]) -> Any:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    return error


def blank(kind: type, base: Any) -> Any:
    return base.__new__(kind)


def with_attributes(kind: type, attributes: dict[str, Any]) -> Any:
    value: Any = object.__new__(kind)
    fill_compactly(value, (attributes.keys(), attributes.values()))
    return value


def fill_compactly(value: Any, state: tuple[Iterable[str], Iterable[Any]]) -> None:
    for name, item in zip(*state, strict=True):
        object.__setattr__(value, name, item)


def fill_unseeded(generator: Any, state: object) -> None:
    generator.setstate(state)
    seeds.mark_unseeded(generator)


def fill_handler(handler: Any, attributes: dict[str, Any]) -> None:
    module("logging").Handler.__init__(handler)
    vars(handler).update(attributes)
    if "_builtin_open" in attributes:
        handler._builtin_open = open


def fill_instance(value: Any, state: tuple[Any, list[Any], Any, dict[str, Any]]) -> None:
    base, items, factory, attributes = state
    if attributes is value:  # a dict whose keys are its attributes
        object.__setattr__(value, "__dict__", value)
    elif attributes:
        object.__getattribute__(value, "__dict__").update(attributes)
    if factory:
        base.default_factory.__set__(value, factory)
    for item in items:
        if base is list:
            base.append(value, item)
        else:
            base.__setitem__(value, *item)


def fill_sharing_frame(frame: Any, state: object) -> None:
    frame.__setstate__(state)
    for block in frame._mgr.blocks:
        block.refs.add_reference(_lasting_block())


@functools.cache
def _lasting_block() -> Any:
    return module("pandas").Series([0])._mgr.blocks[0]


def _steps() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def stand_in(form: str, key: str, title: str, members: Any) -> Any:
    return stand_ins.restore(form, key, title, members, host_classes)


def view(layout: tuple[Any, ...], is_writeable: bool) -> Any:
    array = module("numpy").ndarray(*layout)
    array.flags.writeable = is_writeable
    return array


def closed_file(name: object, is_text: bool) -> Any:
    with open(os.devnull, "r" if is_text else "rb") as file:
        opened: Any = file
        (opened.buffer if is_text else opened).raw.name = name
    return file
