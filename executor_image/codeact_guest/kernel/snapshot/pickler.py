"""cloudpickle, made to keep a namespace's functions and objects as they were to each other."""

import functools
import importlib.util
import linecache
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Container, Iterator, Mapping
from importlib.machinery import ModuleSpec
from typing import Any

from codeact_guest.cloudpickle import Pickler as CloudPickler  # copied there by the build
from codeact_guest.kernel.settings.baseline import Path, baseline
from codeact_guest.kernel.settings.holders import attributes_of, is_written_by_user
from codeact_guest.kernel.snapshot import rebuild, reducers, settings
from codeact_guest.kernel.snapshot.job import Job
from codeact_proto.codec import classes, stand_ins

# Whether two of these are one object does not matter.
_ATOMS = {
    *(type(None), bool, int, float, complex),
    *(pickle.PickleBuffer, types.CodeType, types.ModuleType),
}
_WORTH_SHARING: dict[type, int] = {str: 32, bytes: 32, tuple: 1}
# A copy would no longer be the one that its library uses. os.environ may hold secrets, too.
_SINGLETONS = {
    "argparse": "SUPPRESS",
    "builtins": "__dict__ display",
    "dataclasses": "MISSING KW_ONLY _HAS_DEFAULT_FACTORY",
    "math": "nan",
    "matplotlib": "rcParams",
    "numpy": "nan",
    "numpy.random.mtrand": "_rand",
    "os": "environ environb",
    "pandas": "options",
    "random": "_inst",
    "sys": "modules path stdin stdout stderr",
    "time": "sleep",
}


class Surroundings:
    """What the pickles of one snapshot refer to, and do not hold."""

    def __init__(self, job: Job, replaced_code: Mapping[int, Path]) -> None:
        self.namespaces = {id(job.namespace): job.namespace}
        """The globals of the steps and of own modules, which their functions must go on sharing."""
        self.suppress = getattr(sys.modules.get("argparse"), "SUPPRESS", None)
        """The one short string that a library tells from an equal one."""
        found: list[tuple[object, tuple[str, ...]]] = [
            (job.namespace, ("globals",)),
            (job.calls, ("calls",)),
            *((stub, ("tool", name)) for stub, name in job.calls.stubs.items()),
            *_singletons(),
        ]
        for name in baseline.sources.keys() & sys.modules.keys():
            namespace = attributes_of(sys.modules[name])
            self.namespaces[id(namespace)] = namespace
            found.append((namespace, ("attribute", name, "__dict__")))
        self._alive = found
        self.references: dict[int, object] = {id(value): name for value, name in found}
        self.references.update((key, ("path", path)) for key, path in replaced_code.items())
        self.sources: dict[str, str] = {}
        """That of each step whose code has been pickled."""
        self.reducer: Callable[[Any], reducers.Reducer | None] = functools.cache(reducers.for_kind)


def _singletons() -> Iterator[tuple[object, tuple[str, ...]]]:
    for module, names in _SINGLETONS.items():
        for name in names.split():
            value = getattr(sys.modules.get(module), name, None)
            is_patch = type(value) is types.FunctionType and is_written_by_user(value.__globals__)
            if value is not None and not is_patch:
                yield value, ("attribute", module, name)


class Pickler(CloudPickler):  # type: ignore[misc]
    """An object that `places` has is written as its place, since another record holds it.

    `written` has each other object as often as it came: all of them, or those that are `wanted`.
    """

    def __init__(
        self,
        file: object,
        around: Surroundings,
        places: Mapping[int, int],
        wanted: Container[int] | None = None,
    ) -> None:
        super().__init__(file, protocol=5)
        self.globals_ref.update(around.namespaces)
        self._around = around
        self._places = places
        self._wanted = wanted
        self.written: list[object] = []
        self.borrowed: list[int] = []

    def persistent_id(self, value: Any) -> object:
        kind = type(value)
        if kind in _ATOMS:  # Only one NaN is found in a list of them.
            return self._around.references.get(id(value)) if kind is float else None
        if kind in _WORTH_SHARING and len(value) < _WORTH_SHARING[kind]:
            return self._around.references[id(value)] if value is self._around.suppress else None
        key = id(value)
        if key in self._places:
            self.borrowed.append(self._places[key])
            return self._places[key]
        if key in self._around.references:
            return self._around.references[key]
        path = settings.path_of(value) if key in baseline.holders else None
        if path:
            return "path", path
        if kind is types.BuiltinFunctionType:
            return None
        if self._wanted is None or key in self._wanted:
            self.written.append(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is types.CodeType:
            return self._code(value)
        if kind is types.MethodType and id(value.__self__) in self._around.references:
            return getattr, (value.__self__, value.__name__)
        if issubclass(kind, types.ModuleType):
            name = value.__name__
            if sys.modules.get(name) is value:
                return rebuild.module, (name,)
            return self._unlisted_module(value)
        if issubclass(kind, type):
            return self._class(value)
        reduce = self._around.reducer(kind)
        return (reduce and reduce(value)) or NotImplemented

    def _unlisted_module(self, module: types.ModuleType) -> Any:
        """As `module_from_spec` makes. Its functions must share its globals."""
        attributes = vars(module)
        self.globals_ref[id(attributes)] = _GlobalsOf(module)
        state = {name: value for name, value in attributes.items() if name != "__builtins__"}
        return importlib.util.module_from_spec, (ModuleSpec(module.__name__, None),), state

    def _code(self, code: types.CodeType) -> Any:
        """A step's source has a record of its own, however many functions it defines."""
        path = code.co_filename
        if path.startswith("<step ") and path not in self._around.sources:
            self._around.sources[path] = "".join(linecache.getlines(path)).removesuffix("\n")
        where = (path, code.co_name, code.co_firstlineno, code.co_freevars)
        return rebuild.code, (importlib.util.MAGIC_NUMBER, marshal.dumps(code), "", *where)

    def _class(self, kind: type) -> Any:
        if classes.KEY in vars(kind):
            return rebuild.stand_in, stand_ins.describe(kind)
        reduced = super().reducer_override(kind)
        is_steps = reduced is not NotImplemented and kind.__module__ == "__main__"
        return reducers.with_all_of_class(kind, reduced) if is_steps else reduced

    def _function(self, function: types.FunctionType) -> Any:
        """cloudpickle would give it a copy of each global and of each cell."""
        is_users = id(function.__globals__) in self._around.namespaces
        if is_users:  # Never by name: `functools.wraps` may have given it that of another.
            reduced = self._dynamic_function_reduce(function)
        else:
            reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        if dispatching := reducers.dispatcher(function):
            return dispatching
        make, (*arguments, _), (_, slots), *_ = reduced
        slots["__closure__"] = None
        if is_users:
            slots.update(__globals__={}, _cloudpickle_submodules=[])
        return make, (*arguments, function.__closure__), *reduced[2:]


class _GlobalsOf:
    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __reduce__(self) -> Any:
        return vars, (self._module,)
