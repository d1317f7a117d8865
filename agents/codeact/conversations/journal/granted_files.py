"""Tells whether a step that runs again would find the granted files as it did the first time."""

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from codeact_harness.policy import Policy

_MAX_FILES = 200_000


class Listing(NamedTuple):
    digest: str
    """Of the names, and of the files' sizes and times."""
    last_change: int
    """On this machine, in nanoseconds since 1970."""


def list_granted(policy: Policy) -> Listing | None:
    """None if there are too many to look at, or one cannot be looked at."""
    digest = hashlib.sha256()
    last_change = 0
    grants = sorted({**policy.read_paths, **policy.write_paths}.items())
    files = (file for name, path in grants for file in _walk(name, os.path.realpath(path)))
    try:
        for count, (name, path) in enumerate(files):
            if count == _MAX_FILES:
                return None
            found = os.lstat(path)
            facts = name if os.path.isdir(path) else (name, found.st_size, found.st_mtime_ns)
            digest.update(ascii(facts).encode())
            last_change = max(last_change, found.st_ctime_ns)
    except OSError:
        return None
    return Listing(digest.hexdigest(), last_change)


def _walk(name: str, top: str) -> Iterator[tuple[str, str]]:
    """Give each one's path in the guest and on the host, in an order that is always the same."""
    if os.path.lexists(top):
        yield name, top
    for folder, folders, files in os.walk(top):
        folders.sort()
        for child in (*folders, *sorted(files)):
            path = os.path.join(folder, child)
            yield name + path.removeprefix(top), path
