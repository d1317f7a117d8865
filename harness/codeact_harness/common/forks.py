"""What a fork of the host must leave alone, as under gunicorn or Celery."""

import contextlib
import ctypes
import os
import weakref
from typing import Protocol, TypeVar


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


Owner = TypeVar("Owner", bound=HasDescriptor)

_private: weakref.WeakSet[HasDescriptor] = weakref.WeakSet()


def keep_from_forks(owner: Owner) -> Owner:
    """A guest ends when its channel closes, which a fork's copy of that channel would prevent."""
    _private.add(owner)
    return owner


def never_finalize(inherited: object) -> None:
    """In a fork, for what belongs to the parent. Its clean-up would act on the parent's guests."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _close_private_descriptors() -> None:
    """Each number stays taken, since its owner may yet close it."""
    if not _private:
        return
    nothing = os.open(os.devnull, os.O_RDWR)
    for owner in list(_private):
        with contextlib.suppress(OSError, ValueError):  # It is closed already.
            os.dup2(nothing, owner.fileno(), inheritable=False)
    os.close(nothing)
    _private.clear()


os.register_at_fork(after_in_child=_close_private_descriptors)
