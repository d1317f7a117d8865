"""What goes into a snapshot, in the order in which it must come back."""

import contextlib
import os
import sys
import types
from typing import Any

from codeact_guest.kernel.settings import environment, seeds
from codeact_guest.kernel.settings.baseline import baseline, source_version
from codeact_guest.kernel.snapshot import modules, running, scratch
from codeact_guest.kernel.snapshot.changes import Changes, accessor_states
from codeact_guest.kernel.snapshot.job import Job, LeftOut
from codeact_guest.kernel.snapshot.pickler import Surroundings
from codeact_guest.kernel.snapshot.records import Writer
from codeact_guest.kernel.snapshot.variables import Values
from codeact_proto.preview import preview

_FOLDER = "the working folder"
_SETTINGS = "the settings inside modules"
_ENVIRONMENT = "os.environ"
_PYTHONS_OWN = {
    *("__annotate__", "__annotations__", "__builtins__", "__conditional_annotations__", "__doc__"),
    *("__loader__", "__name__", "__package__", "__spec__", "__warningregistry__"),
}
_ROOM_FOR_IMPORTS = 16 << 10


def save(job: Job, writer: Writer) -> dict[str, str]:
    """Return what each variable holds, in a few words."""
    variables = _variables(job)
    changes = Changes()
    with job.skipping(_SETTINGS):
        job.announce(_SETTINGS)
        changes.find()
    room = writer.room - min(writer.room // 4, _ROOM_FOR_IMPORTS)
    values = Values(job, Surroundings(job, changes.replaced_code), room)
    for name, value in variables.items():
        with job.skipping(name):
            values.add("variable", name, value)
    with job.skipping(_SETTINGS):
        _add_settings(job, values, changes)

    job.announce("")
    scratch.save(job, writer, values.room)
    _write_environment(job, writer)
    _write_imports(job, writer)
    for path, source in values.surroundings.sources.items():
        with contextlib.suppress(LeftOut), writer.record("source", path):  # Only tracebacks suffer.
            writer.write(source.encode("utf-8", "surrogatepass"))
    values.write(writer)
    writer.flush()

    job.skipped.update(running.threads_and_processes())
    return {
        name: _glimpse(value)
        for name, value in variables.items()
        if name not in job.skipped and not name.startswith("_")
    }


def _variables(job: Job) -> dict[str, Any]:
    variables = {}
    for name, value in sorted(job.namespace.items(), key=lambda entry: _rank(entry[1])):
        is_answer = name == "final_answer" and type(value) is types.MethodType
        is_tool = is_answer or (name in job.tools and value is job.tools[name])
        if type(name) is str and name not in _PYTHONS_OWN and not is_tool:
            variables[name] = value
    return variables


def _rank(value: object) -> int:
    """Modules come first, then classes and functions: loading an object may run its methods."""
    if type(value) is types.ModuleType:
        return 0
    return 1 if issubclass(type(value), type | types.FunctionType) else 2


def _add_settings(job: Job, values: Values, changes: Changes) -> None:
    job.announce(_SETTINGS)
    for module, as_imported in changes.as_imported.items():
        name = f"the globals of {module}"
        if source_version(sys.modules[module]) == baseline.sources[module]:
            with job.skipping(name):
                plain = [tuple(change) for change in as_imported]
                values.add("as imported", name, (module, modules.checksum(module), plain))
    for change in changes.made:
        with job.skipping(change.name):
            values.add("change", change.name, tuple(change))
    for module, state in list(accessor_states()):
        name = f"the state of {module}"
        with job.skipping(name):
            values.add("accessor", name, (module, state))
    with job.skipping("the seeds"):
        values.add("seeds", "the seeds", seeds.describe())

    for name, version in baseline.sources.items():
        if name in sys.modules and source_version(sys.modules[name]) != version:
            job.skipped[f"the module {name}"] = "its file has changed since it was imported"


def _write_environment(job: Job, writer: Writer) -> None:
    changes = {}
    for name, value in environment.changes().items():
        if environment.holds_hosts_value(name, value):
            job.skipped[f"{_ENVIRONMENT}[{name!r}]"] = "it holds the value that the policy gave it"
        else:
            changes[name] = value
    with job.skipping(_ENVIRONMENT), writer.record("environment", _ENVIRONMENT, changes):
        pass


def _write_imports(job: Job, writer: Writer) -> None:
    where = (modules.search_path(job), modules.own_folders(job))
    with job.skipping("sys.path"), writer.record("ready", "sys.path", *where, list(job.tools)):
        pass
    with job.skipping(_FOLDER), writer.record("folder", _FOLDER, os.getcwd()):
        pass
    for name in modules.imported():
        with contextlib.suppress(LeftOut), writer.record("import", name):
            pass
    for name in modules.submodules(job.namespace):
        with job.skipping(name), writer.record("module", name):
            pass


def _glimpse(value: Any) -> str:
    kind = type(value)
    if kind in (type(None), bool, int, float, str):
        return preview(value, 100)
    if kind is types.ModuleType:
        return f"the module {value.__name__}"
    if kind in (list, tuple, set, dict, bytes):
        return f"{kind.__name__} of length {len(value)}"
    is_array = str(kind.__module__).startswith(("numpy", "pandas", "polars"))
    shape = getattr(value, "shape", None) if is_array else None
    return f"{kind.__name__} of shape {shape}" if shape else kind.__name__
