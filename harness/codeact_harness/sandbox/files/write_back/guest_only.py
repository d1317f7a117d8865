"""What a guest has in its write paths that never comes back: commits, and excluded files."""

import stat

from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.files.write_back.copy_in import private_paths
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto.v1.executor_pb2 import ListFiles


class GuestOnlyFiles:
    """Make one just after the paths have been copied in."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._writable = [grant for grant in session.guest.grants if grant.writable]
        self._repositories = [path for grant in self._writable for path in private_paths(grant)]
        self._first_refs = self._refs()

    def have_changed(self) -> bool:
        return self._refs() != self._first_refs or self._has_excluded_files()

    def _refs(self) -> dict[str, int]:
        """Each commit, branch and stash moves a ref. Commands that only read move none."""
        paths = [f"{folder}/{name}" for folder in self._repositories for name in ("refs", "HEAD")]
        return self._files(ListFiles(paths=paths)) if paths else {}

    def _has_excluded_files(self) -> bool:
        patterns = self._session.policy.exclude
        if not patterns:
            return False
        tops = [grant.guest for grant in self._writable]
        everything = self._files(ListFiles(paths=tops, skipped=self._repositories))
        included = self._files(ListFiles(paths=tops, skipped=self._repositories, excluded=patterns))
        return any("/__pycache__/" not in path for path in everything.keys() - included.keys())

    def _files(self, request: ListFiles) -> dict[str, int]:
        """When each was modified."""
        request.without_digests = True
        listing = transfers.list_files(self._session, request, ProgressDeadline())
        return {
            path: entry.modified for path, entry in listing.items() if entry.kind == stat.S_IFREG
        }
