"""From what the host has and what the guest lists to what must be done. No I/O."""

import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from codeact_proto.listing import Entry

Listing = dict[str, Entry]

_MAX_PARENTS = 64
_SAVED_KINDS = (stat.S_IFREG, stat.S_IFDIR)


@dataclass
class Changes:
    """Each path is in at most one of the first five."""

    written: list[str] = field(default_factory=list)
    """New and changed files and folders, parents first."""
    restamped: list[str] = field(default_factory=list)
    """They hold what they did, and their permissions, time or identity have changed."""
    gone: list[str] = field(default_factory=list)
    """Children first."""
    unsavable: list[str] = field(default_factory=list)
    """Links, pipes, and what could not be read."""
    held: list[str] = field(default_factory=list)
    """Unfinished files, and those still being written, which must not replace the host's."""
    unfinished: set[object] = field(default_factory=set)
    """The version of each, since they stay so until they are written again."""
    moved_from: dict[str, str] = field(default_factory=dict)
    by_content: dict[bytes, list[str]] = field(default_factory=dict)
    """The host's files that hold what a changed file now holds."""

    @property
    def touch_content(self) -> bool:
        return bool(self.written or self.gone or self.unsavable or self.held)


def compare(
    saved: Listing, listing: Listing, unfinished: set[object], *, has_failed: bool = False
) -> Changes:
    """`has_failed` says that the step or the program ended in an error."""
    changes = Changes()
    different = [path for path, entry in listing.items() if saved.get(path) != entry]
    inodes = {entry.inode: path for path, entry in saved.items()} if different else {}
    for path in sorted(different):
        entry = listing[path]
        old = saved.get(path)
        origin = path if old and old.inode == entry.inode else inodes.get(entry.inode)
        if origin and origin != path and saved[origin].kind == entry.kind:
            changes.moved_from[path] = origin
        is_as_saved = bool(origin) and saved[origin or ""].digest == entry.digest
        # As `broken > file` leaves it.
        was_emptied = has_failed and _is_emptied(old, entry)
        is_cut_short = entry.unfinished or entry.aborted or was_emptied
        if (is_cut_short and not is_as_saved) or entry.version in unfinished:
            changes.unfinished.add(entry.version)
        if old and (old.kind, old.size, old.digest) == (entry.kind, entry.size, entry.digest):
            changes.unfinished.discard(entry.version)
            changes.restamped.append(path)
        elif entry.kind not in _SAVED_KINDS:
            changes.unsavable.append(path)
        elif (old or origin) and (entry.version in changes.unfinished or entry.in_use):
            changes.held.append(path)
        else:
            changes.written.append(path)

    opaque = set(changes.unsavable)
    missing = saved.keys() - listing.keys()
    changes.gone = sorted((p for p in missing if opaque.isdisjoint(parents(p))), reverse=True)
    wanted = {listing[path].digest for path in different if listing[path].size}
    by_content = defaultdict(list)
    for path, entry in saved.items() if wanted else ():
        if entry.digest in wanted:
            by_content[entry.digest].append(path)
    changes.by_content = dict(by_content)
    return changes


def _is_emptied(old: Entry | None, entry: Entry) -> bool:
    return old is not None and old.size > 0 and entry.size == 0 and entry.kind == stat.S_IFREG


def spare(changes: Changes, kept: set[str]) -> None:
    """Do not delete these, nor the folders that hold them."""
    spared = kept.union(*map(parents, kept))
    changes.gone[:] = (path for path in changes.gone if path not in spared)


def sources(changes: Changes, listing: Listing, paths: Iterable[str]) -> set[str]:
    """The host's files whose content may live on only in these paths of the guest's."""
    paths = list(paths)
    moved = {changes.moved_from[path] for path in paths if path in changes.moved_from}
    digests = {listing[path].digest for path in paths}
    return moved.union(*(changes.by_content.get(digest, ()) for digest in digests))


def kept_for(changes: Changes, listing: Listing, failed: set[str], staged: set[str]) -> set[str]:
    """Those of the `staged` that must not replace the host's file.

    Its content went to a path that was not saved. That makes the staged one such a path too.
    """
    kept: set[str] = set()
    waiting = list(failed)
    digests = set()
    while waiting:
        path = waiting.pop()
        origins = [changes.moved_from.get(path, "")]
        if (digest := listing[path].digest) not in digests:
            digests.add(digest)
            origins += changes.by_content.get(digest, ())
        more = {one for one in origins if one in staged and one not in kept}
        waiting += more
        kept |= more
    return kept


def parents(path: str) -> Iterator[str]:
    """From the top down."""
    names = path[:4096].split("/", _MAX_PARENTS)
    return ("/".join(names[:depth]) for depth in range(2, len(names)))
