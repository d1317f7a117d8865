"""How open a saved file may be: no more than it is in the guest, nor than it was on the host."""

from codeact_harness.common.permissions import Permissions, allowed_by
from codeact_harness.common.places import Place
from codeact_harness.sandbox.files.write_back.host_tree import HostTree
from codeact_harness.sandbox.files.write_back.plan import Changes
from codeact_proto.listing import Entry


class Privacy:
    """For one write-back. It asks the host, whose user may have changed permissions meanwhile."""

    def __init__(self, host: HostTree, changes: Changes) -> None:
        self._host = host
        self._changes = changes
        self._by_content: dict[bytes, tuple[int, int]] = {}

    def origin(self, path: str) -> Permissions | None:
        """Those that a file or a folder had before it was moved."""
        origin = self._changes.moved_from.get(path)
        return self._open_to(origin)[0] if origin else None

    def allowed(self, path: str, entry: Entry, place: Place) -> int:
        allowed, reached = self._of_copies(entry.digest)
        if origin := self._changes.moved_from.get(path):
            _, by_mode, by_folders = self._open_to(origin)
            allowed &= by_mode
            reached &= by_folders
        if allowed != reached:  # a folder kept others from it, and the new one may not
            allowed &= reached | self._host.hidden(place)
        return allowed & allowed_by(entry.mode)

    def _of_copies(self, digest: bytes) -> tuple[int, int]:
        """Content is as open as its most open copy."""
        if digest not in self._changes.by_content:
            return 0o777, 0o777
        if digest not in self._by_content:
            allowed = reached = 0
            for copy in self._changes.by_content[digest]:
                _, by_mode, by_folders = self._open_to(copy)
                allowed |= by_mode
                reached |= by_folders
            self._by_content[digest] = allowed, reached
        return self._by_content[digest]

    def _open_to(self, path: str) -> tuple[Permissions | None, int, int]:
        """Its permissions, the bits that those allow, and the same less what its folders hide."""
        try:
            place = self._host.locate(path)
            if found := self._host.permissions(place):
                allowed = allowed_by(found.mode)
                return found, allowed, allowed & ~self._host.hidden(place)
        except (ValueError, OSError):
            pass
        return None, 0o777, 0o777
