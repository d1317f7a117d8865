"""How open a saved file may be: no more than it is in the guest, nor than it was on the host."""

import contextlib
from typing import NamedTuple

from codeact_harness.common.permissions import Permissions, allowed_by
from codeact_harness.common.places import Place
from codeact_harness.sandbox.files.write_back.host_tree import HostTree
from codeact_harness.sandbox.files.write_back.plan import Changes
from codeact_proto.listing import Entry


class _Access(NamedTuple):
    """Permission bits that a copy of some content may have."""

    allowed: int
    """By its own mode."""
    reached: int
    """The same, less those of users whom its folders keep out."""


_UNLIMITED = _Access(0o777, 0o777)


class Privacy:
    """For one write-back. It asks the host, whose user may have changed permissions meanwhile."""

    def __init__(self, host: HostTree, changes: Changes) -> None:
        self._host = host
        self._changes = changes
        self._by_content: dict[bytes, _Access] = {}

    def origin(self, path: str) -> Permissions | None:
        """Those that a file or a folder had before it was moved."""
        origin = self._changes.moved_from.get(path)
        if origin:
            with contextlib.suppress(ValueError):
                return self._host.permissions(self._host.locate(origin))
        return None

    def allowed(self, path: str, entry: Entry, place: Place) -> int:
        allowed, reached = self._access_to_content(entry.digest)
        origin = self._changes.moved_from.get(path)
        if origin:
            before_the_move = self._access_to(origin)
            allowed &= before_the_move.allowed
            reached &= before_the_move.reached
        if allowed != reached:  # a folder kept others from it, and the new one may not
            allowed &= reached | self._host.hidden(place)
        return allowed & allowed_by(entry.mode)

    def _access_to_content(self, digest: bytes) -> _Access:
        """Content is as open as its most open copy."""
        if digest not in self._changes.by_content:
            return _UNLIMITED
        if digest not in self._by_content:
            allowed = 0
            reached = 0
            for copy in self._changes.by_content[digest]:
                access = self._access_to(copy)
                allowed |= access.allowed
                reached |= access.reached
            self._by_content[digest] = _Access(allowed, reached)
        return self._by_content[digest]

    def _access_to(self, path: str) -> _Access:
        with contextlib.suppress(ValueError, OSError):
            place = self._host.locate(path)
            permissions = self._host.permissions(place)
            if permissions:
                allowed = allowed_by(permissions.mode)
                return _Access(allowed, allowed & ~self._host.hidden(place))
        return _UNLIMITED
