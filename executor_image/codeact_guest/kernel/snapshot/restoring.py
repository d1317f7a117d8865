"""Reads a snapshot's records into a new guest."""

import contextlib
import os
import pickle
import sys
import warnings
from typing import Any, BinaryIO

from codeact_guest.kernel.notebook import cell
from codeact_guest.kernel.settings import environment, seeds
from codeact_guest.kernel.settings.accessors import ACCESSORS
from codeact_guest.kernel.snapshot import (
    import_effects,
    modules,
    pieces,
    rebuild,
    scratch,
    settings,
)
from codeact_guest.kernel.snapshot.job import Job, LeftOut, reason
from codeact_guest.kernel.snapshot.records import Reader
from codeact_guest.kernel.snapshot.settings import Change
from codeact_guest.kernel.snapshot.variables import PLACES

# For each record of shared objects: those, or why it has none.
Shared = dict[int, list[object] | str]


def restore(job: Job, reader: Reader) -> None:
    rebuild.host_classes = job.task.classes
    with contextlib.ExitStack() as at_end:
        restorer = _Restorer(job, at_end)
        for number, ((kind, name, *details), body) in enumerate(reader):
            with job.skipping(name):
                restorer.take(str(number), kind, name, details, body)
        restorer.apply_settings()
    if job.task.reseeds:
        seeds.reseed(seeds.unseeded())


class _Restorer:
    def __init__(self, job: Job, at_end: contextlib.ExitStack) -> None:
        self._job = job
        self._at_end = at_end
        self._files = scratch.Restorer(job)
        self._old_tools: list[str] = []
        self._shared: Shared = {}
        self._changes: list[tuple[Any, Change]] = []
        self._accessor_states: list[tuple[str, str, Any]] = []
        self._seeds: Any = None

    def take(self, label: str, kind: str, name: str, details: list[Any], body: BinaryIO) -> None:
        """`label` stands for the record if it crashes the interpreter."""
        job = self._job
        match kind, details:
            case "copy", _:
                self._files.replace(name)
            case "file", (mode, modified):
                self._files.write(name, mode, modified, body)
            case "kept", _:
                self._files.keep(name)
            case "environment", (changes,):
                environment.apply(changes)
            case "ready", (paths, folders, old_tools):
                self._old_tools = old_tools
                self._at_end.enter_context(modules.importing(paths, folders))
                self._files.finish()
                self._at_end.enter_context(import_effects.keeping_environment())
                if folders:
                    self._at_end.enter_context(import_effects.keeping_files(job, self._files.files))
            case "folder", (path,):
                os.chdir(path)
                self._at_end.callback(os.chdir, path)  # An import may have moved on.
            case "import", _:
                with contextlib.suppress(Exception):  # Whatever needs the module is named.
                    job.announce(label)
                    rebuild.module(name)
            case "module", _:
                job.announce(label)
                modules.restored.add(rebuild.module(name).__name__)
            case "source", _:
                cell.remember(body.read().decode("utf-8", "surrogatepass"), name)
            case "shared", (record,):
                self._shared[record] = self._load_shared(label, body)
            case "items", (place,):
                self._fill(label, place, body)
            case "variable", _:
                if name in job.tools and name not in self._old_tools:
                    raise LeftOut("a tool has that name now")
                job.namespace[name] = self._load(label, body)
            case "as imported", _:
                module, checksum, changes = self._load(label, body)
                if modules.checksum(module) == checksum:  # A granted file may have been edited.
                    for change in changes:
                        self._add_change(Change(*change))
            case "change", _:
                self._add_change(Change(*self._load(label, body)))
            case "accessor", _:
                module, state = self._load(label, body)
                self._accessor_states.append((name, module, state))
            case "seeds", _:
                self._seeds = self._load(label, body)
            # Only version 1 has the next two.
            case "alias", (module, attribute):
                if name in job.namespace:
                    job.announce(label)
                    setattr(rebuild.module(module), attribute, job.namespace[name])
            case "state", (module,):
                self._accessor_states.append((name, module, self._load(label, body)))
            case _:
                raise LeftOut("a later version of codeact saved it")

    def apply_settings(self) -> None:
        """They come last, so that all else loads as it would in a fresh interpreter."""
        job = self._job
        for holder, change in self._changes:
            with job.skipping(change.name):
                settings.apply(holder, change)
        vars(warnings)["_filters_mutated"]()
        for name, module, state in self._accessor_states:
            with job.skipping(name):
                job.announce(name)
                ACCESSORS[module].set(rebuild.module(module), state)
        if self._seeds:
            seeds.take_over(self._seeds)

    def _add_change(self, change: Change) -> None:
        self._changes.append((settings.find(change.path), change))

    def _load(self, label: str, body: BinaryIO) -> Any:
        self._job.announce(label)
        return _Unpickler(body, self._job, self._shared).load()

    def _load_shared(self, label: str, body: BinaryIO) -> list[object] | str:
        unpickler = _Unpickler(body, self._job, self._shared)
        try:
            self._job.announce(label)
            unpickler.load()
            return list(unpickler.load())
        except Exception as error:
            return reason(error)

    def _fill(self, label: str, place: int, body: BinaryIO) -> None:
        """A container that lacks a piece is of no use to whatever holds it."""
        try:
            with pieces.trimming_new_lists():
                items = self._load(label, body)
            pieces.fill(_at(place, self._shared), items)
        except Exception as error:
            self._shared[place // PLACES] = reason(error)


def _at(place: int, shared: Shared) -> object:
    record, position = divmod(place, PLACES)
    objects = shared[record]
    if isinstance(objects, str):
        raise LeftOut(objects)
    return objects[position]


class _Unpickler(pickle.Unpickler):
    def __init__(self, body: BinaryIO, job: Job, shared: Shared) -> None:
        super().__init__(body)
        self._job = job
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules:
            rebuild.module(module)
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> Any:
        job = self._job
        match reference:
            case int():
                return _at(reference, self._shared)
            case "tool", name:  # One that is no longer granted says so when it is called.
                return job.tools.get(name) or job.calls.stub(name)
            case "attribute", module, name:
                return getattr(rebuild.module(module), name)
            case "path", path:
                return settings.find(path)
        return {"globals": job.namespace, "calls": job.calls}[reference[0]]
