"""Puts originals back, wherever a path still holds what the sandbox left there."""

import contextlib
import dataclasses
import os
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path

from codeact_harness.common import atomic
from codeact_harness.common.places import look_at, opened
from codeact_harness.sandbox.files.undo.records import Change, Original, Version

_CHANGED = "it was changed since"


def restore(changes: dict[str, Change], originals: Path) -> dict[str, str]:
    """Return the paths that stay as they are, and why. Only those are left in `changes`."""
    left: dict[str, str] = {}
    parents_first = sorted(changes)

    def for_each(paths: list[str], action: Callable[[Change], None]) -> None:
        for path in paths:
            try:
                if path not in left:
                    action(changes[path])
            except (ValueError, OSError) as error:
                left[path] = getattr(error, "strerror", None) or str(error)

    for_each(parents_first[::-1], _clear)
    for_each(parents_first, lambda change: _put_back(change, originals))
    # Last, since filling a folder changes its time, and may need permissions that it lacked.
    for_each(parents_first[::-1], _restore_folder)

    for path in parents_first:
        original = changes[path].original
        kept = originals / str(original.kept_as) if original and original.kept_as else None
        if path not in left or changes[path].is_only_a_folders_time:
            left.pop(path, None)
            del changes[path]
            if kept:
                kept.unlink(missing_ok=True)
        elif kept:
            left[path] += f"; its original is {kept}"
    return left


def has_our_content(change: Change, now: Version | None, folder: int) -> bool:
    """Whether `now` is what the sandbox left, whatever its permissions. It trusts the times."""
    for ours in filter(None, (change.current, change.previous)):
        if now and (ours.kind, ours.size, ours.modified) == (now.kind, now.size, now.modified):
            return True
    return _is_ours(change, now, folder)


def _is_ours(change: Change, now: Version | None, folder: int) -> bool:
    """Whether `now`, which is at the change's place in `folder`, is just what the sandbox left."""
    for ours in (change.current, change.previous):
        if not (ours and now and ours.sha256):
            if ours == now:
                return True
        elif (ours.mode, ours.size) == (now.mode, now.size):
            with opened(folder, change.place.name) as file:
                if Version.of_open_file(file).sha256 == ours.sha256:
                    return True
    return False


def _clear(change: Change) -> None:
    """Check that it is ours, and remove it if the original is of another kind or there is none."""
    original = change.original
    name = change.place.name
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(change.place.open_parent())
        except (FileNotFoundError, NotADirectoryError):
            folder = -1
            found = None
        else:
            found = look_at(folder, name)
        now = Version.of(found) if found else None
        if now == (original.version if original else None):
            return
        if not _is_ours(change, now, folder):
            raise ValueError(_CHANGED)
        if now and (original is None or original.kind != now.kind or original.link):
            if now.kind == stat.S_IFDIR:
                # Running the sandbox's code on the host leaves this behind.
                shutil.rmtree(f"{name}/__pycache__", ignore_errors=True, dir_fd=folder)
                os.rmdir(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)
            change.previous = None


def _put_back(change: Change, originals: Path) -> None:
    original = change.original
    name = change.place.name
    if original is None:
        return
    with change.place.open_parent() as folder:
        if original.kind == stat.S_IFDIR:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
        elif original.link:
            with contextlib.suppress(FileExistsError):
                os.symlink(original.link, name, dir_fd=folder)
            times = time.time_ns(), original.modified
            os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
        elif original.kept_as:
            private = dataclasses.replace(original, mode=0o600).permissions
            with (
                (originals / str(original.kept_as)).open("rb") as source,
                atomic.replacing(folder, name, private) as file,
            ):
                shutil.copyfileobj(source, file)
                file.flush()
                _restore_details(original, file.fileno())
        else:
            with opened(folder, name) as descriptor:
                _restore_details(original, descriptor)


def _restore_folder(change: Change) -> None:
    if change.original and change.original.kind == stat.S_IFDIR:
        place = change.place
        with place.open_parent() as parent, opened(parent, place.name, os.O_DIRECTORY) as folder:
            _restore_details(change.original, folder)


def _restore_details(original: Original, descriptor: int) -> None:
    if os.fstat(descriptor).st_uid != original.owner:
        with contextlib.suppress(PermissionError):  # only root can give a file away
            os.fchown(descriptor, original.owner, -1)
    original.permissions.give_to(descriptor)
    os.utime(descriptor, ns=(time.time_ns(), original.modified))
