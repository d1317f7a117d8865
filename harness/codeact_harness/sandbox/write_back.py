"""Copies granted paths into a guest, and brings changes to the writable ones back."""

import contextlib
import os
import posixpath
import stat
from collections.abc import Iterator

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, atomic
from codeact_harness.errors import PolicyError, TransferError
from codeact_harness.notes import Notes
from codeact_harness.policy import BLOCK, PathGrant, is_within, names_below, occupied, walk
from codeact_harness.sandbox import transfers
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_proto import MAX_LISTING_SIZE, codec
from codeact_proto.v1.executor_pb2 import FilePiece, HostMessage, ListFiles

# A regular file's size and digest, or None for anything else. The digest is the guest's own word,
# and is only ever compared with its earlier word.
Listing = dict[str, tuple[int, bytes] | None]

# Each costs a round trip and none of the quota.
_MAX_FAILED_DOWNLOADS = 10
_MAX_PARENTS = 64


class WriteBack:
    """Keeps one guest's writable copies and the host's files in step.

    It writes only below a grant and never through a link, and leaves alone a file that changed on
    the host. Saving is not cancelled: a stopped step's files are the user's too.
    """

    def __init__(self, session: Session, audit: Audit, notes: Notes) -> None:
        grants = [grant for grant in session.guest.grants if grant.why_copied]
        self._session = session
        self._policy = session.policy
        self._grants = grants
        self._writable = [grant for grant in grants if grant.writable]
        self._audit = audit
        self._notes = notes
        self._seen: Listing = {}
        self._stamps: dict[str, tuple[int, ...]] = {}  # host files as we read or wrote them
        self._charged: dict[str, int] = {}
        self._total = 0
        self._made: dict[str, set[tuple[str, ...]]] = {grant.guest: set() for grant in grants}

    def copy_in(self, scope: CancelScope) -> None:
        try:
            for grant in self._grants:
                size = transfers.upload(self._session, self._pieces(grant), scope)
                self._record("copy_in", grant.guest, size=size)
            if self._writable:
                self._seen = self._list(ProgressDeadline(scope=scope))
        except (TransferError, OSError) as error:
            raise PolicyError(
                f"The granted paths could not be copied in: {str(error).rstrip('.')}. "
                "Copies count against `disk` and `memory`; raise those, or grant less."
            ) from None

    def save_changes(self) -> None:
        """A change that cannot be saved is told in a note, and the others still are."""
        if not self._writable:
            return
        deadline = ProgressDeadline()
        try:
            listing = self._list(deadline)
        except TransferError as error:
            self._notes.add(f"This step's changes to write_paths were not saved. {error}")
            return
        changed = {p: entry for p, entry in listing.items() if self._seen.get(p, False) != entry}
        unlisted = {path for path, entry in listing.items() if entry is None}
        gone = {p for p in self._stamps.keys() - listing.keys() if unlisted.isdisjoint(_parents(p))}
        self._seen = {path: entry for path, entry in self._seen.items() if path in listing}

        # Deletions wait for the saves, or a rename that cannot be saved would lose the file.
        room = self._policy.disk + min(self._policy.disk, sum(self._charged[p] for p in gone))
        folders = {parent for path in changed for parent in _parents(path) if parent in gone}
        for path in [p for p in gone if p in folders or not changed.keys().isdisjoint(_parents(p))]:
            self._delete(path)  # it is in the way
        if self._save_all(changed, room, deadline):
            for path in gone:
                self._delete(path)
        elif gone:
            self._notes.add("Deletions under write_paths wait until the other changes are saved.")

    def _save_all(self, changed: Listing, room: int, deadline: ProgressDeadline) -> bool:
        """Say whether every regular file was saved. One that was not is tried after each step."""
        all_saved, failed_downloads = True, 0
        for path, entry in changed.items():
            try:
                self._save(path, entry, room, deadline)
            except (ValueError, OSError) as error:
                self._refuse("write_back", path, error)
                failed_downloads += isinstance(error, TransferError)
                if failed_downloads >= _MAX_FAILED_DOWNLOADS:
                    return False
                if entry is not None:
                    all_saved = False
                    continue
            self._seen[path] = entry
        return all_saved

    def _pieces(self, grant: PathGrant) -> Iterator[FilePiece]:
        folders = []
        if not grant.is_folder:  # the file itself may not exist yet
            yield FilePiece(path=os.fsencode(posixpath.dirname(grant.guest)), mode=stat.S_IFDIR)
        for host, found in walk(grant.host):
            guest = grant.guest + host[len(grant.host) :]
            name = os.fsencode(guest)
            if stat.S_ISDIR(found.st_mode):
                folders.append(name)
                yield FilePiece(path=name, mode=stat.S_IFDIR)
            elif stat.S_ISLNK(found.st_mode):
                yield FilePiece(path=name, mode=stat.S_IFLNK, data=os.fsencode(os.readlink(host)))
            else:
                mode = stat.S_IFREG | found.st_mode & 0o111 | (0o644 if grant.writable else 0o444)
                with open(host, "rb", opener=_open_no_link) as file:
                    if not os.path.samestat(os.fstat(file.fileno()), found):
                        raise OSError(f"{host} was replaced meanwhile")
                    yield from transfers.file_pieces(guest, file, self._policy.max_transfer, mode)
                if grant.writable:
                    self._stamps[guest] = _stamp(found)
                    self._charge(guest, occupied(found.st_size))
        if not grant.writable:
            yield from (FilePiece(path=name, mode=stat.S_IFDIR | 0o555) for name in folders)

    def _list(self, deadline: ProgressDeadline) -> Listing:
        query = Query(MAX_LISTING_SIZE, deadline)
        deadline.allow_for_reading(self._policy.disk)
        paths = [grant.guest for grant in self._writable]
        self._session.ask(query, [HostMessage(list_files=ListFiles(paths=paths))])
        with contextlib.suppress(codec.CodecError):
            listing = codec.decode(query.data, MAX_LISTING_SIZE)
            if type(listing) is dict and all(_is_entry(*item) for item in listing.items()):
                return listing
        self._session.end("broke the protocol by sending a malformed list of files")
        raise TransferError(f"The guest {self._session.ended}.")

    def _save(
        self, path: str, entry: tuple[int, bytes] | None, room: int, deadline: ProgressDeadline
    ) -> None:
        grant, root, names = self._locate(path)
        if entry is None:
            raise ValueError("it is not a readable, regular file")
        size = entry[0]
        if size > self._policy.max_transfer:
            raise ValueError("it is larger than max_transfer")
        if self._used(without=path) + occupied(size) + BLOCK * len(names) > room:
            raise ValueError("the files under write_paths would pass the disk quota")
        with atomic.folder_below(root, names[:-1], self._made[grant.guest]) as folder:
            with contextlib.suppress(FileNotFoundError):
                if _stamp_of(folder, names[-1]) != self._stamps.get(path):
                    raise ValueError("it was changed on the host; use another name")
            with atomic.replacing(folder, names[-1]) as file:
                size = transfers.download(self._session, path, file, size, deadline, CancelScope())
            self._stamps[path] = _stamp_of(folder, names[-1])
        self._charge(path, occupied(size))
        self._record("write_back", path, size=size)

    def _delete(self, path: str) -> None:
        """Only a file that the guest had, and that nobody has changed on the host since."""
        if (stamp := self._stamps.pop(path, None)) is None:
            return
        try:
            grant, root, names = self._locate(path)
            with atomic.folder_below(root, names[:-1]) as folder:
                if _stamp_of(folder, names[-1]) != stamp:
                    raise OSError(0, "it was changed on the host")
                os.unlink(names[-1], dir_fd=folder)
            self._charge(path, 0)
            self._record("delete", path)
        except (ValueError, OSError) as error:
            self._refuse("delete", path, error)
            return
        made = self._made[grant.guest]
        with contextlib.suppress(OSError):  # as far up as our own folders are now empty
            while (names := names[:-1]) in made:
                with atomic.folder_below(root, names[:-1]) as folder:
                    os.rmdir(names[-1], dir_fd=folder)
                made.remove(names)

    def _locate(self, path: str) -> tuple[PathGrant, str, tuple[str, ...]]:
        """Return the grant, a host folder, and the checked names below it."""
        for grant in self._writable:
            if grant.is_folder and is_within(path, grant.guest):
                return grant, grant.host, names_below(grant.guest, path)
            if path == grant.guest:
                return grant, os.path.dirname(grant.host), (os.path.basename(grant.host),)
        raise ValueError("it is outside the granted folder")

    def _charge(self, path: str, size: int) -> None:
        self._total += size - self._charged.pop(path, 0)
        if size:
            self._charged[path] = size

    def _used(self, without: str) -> int:
        folders = sum(map(len, self._made.values()))
        return self._total - self._charged.get(without, 0) + BLOCK * folders

    def _refuse(self, action: str, path: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        self._notes.add(f"The change to {path[:200]} was not saved: {reason}.")
        self._record(action, path, error=reason)

    def _record(self, action: str, path: str, size: int = 0, error: str | None = None) -> None:
        self._audit.record("file", action=action, path=path[:4000], size=size, error=error)


def _is_entry(path: object, entry: object) -> bool:
    match entry:
        case None:
            return type(path) is str
        case (size, bytes(digest)) if type(size) is int:
            return type(path) is str and 0 <= size < 2**63 and len(digest) <= 64
    return False


def _parents(path: str) -> Iterator[str]:
    names = path[:4096].split("/", _MAX_PARENTS)
    return ("/".join(names[:depth]) for depth in range(2, len(names)))


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns


def _stamp_of(folder: int, name: str) -> tuple[int, ...]:
    return _stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
