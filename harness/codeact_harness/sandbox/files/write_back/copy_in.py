"""A granted path, as the messages that make its copy."""

import contextlib
import io
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from codeact_harness.policy import PathGrant, Policy, Walk, git, git_folder, is_within
from codeact_harness.policy.walk import Item
from codeact_harness.sandbox.files.transfers import file_pieces
from codeact_harness.sandbox.files.write_back.host_tree import HostTree
from codeact_proto import HOME
from codeact_proto.v1.executor_pb2 import FilePiece


def private_paths(grant: PathGrant) -> list[str]:
    """The guest's copies of Git's folders, which it may change, and which never come back."""
    return [f"{grant.guest}/{path}" for path in grant.repositories]


def pieces(
    grant: PathGrant, others: Sequence[PathGrant], policy: Policy, tree: HostTree
) -> Iterator[FilePiece]:
    """A writable copy has the host's permissions, which then follow a file wherever it is moved."""
    folders = []
    if not grant.is_folder:  # the file itself may not exist yet
        yield FilePiece(path=os.fsencode(posixpath.dirname(grant.guest)), mode=stat.S_IFDIR)
    for item in _items(grant, others, policy, tree):
        host, found, repository = item
        guest = grant.guest + host[len(grant.host) :]
        name = os.fsencode(guest)
        mode = found.st_mode & 0o777
        modified = max(1, found.st_mtime_ns)  # zero would mean now
        if stat.S_ISDIR(found.st_mode):
            is_inner = grant.writable and guest != grant.guest
            yield FilePiece(path=name, mode=stat.S_IFDIR | (mode | 0o700 if is_inner else 0))
            last_mode = stat.S_IFDIR | (0 if grant.writable else 0o555)
            folders.append(FilePiece(path=name, mode=last_mode, modified_ns=modified))
        elif stat.S_ISLNK(found.st_mode):
            yield FilePiece(path=name, mode=stat.S_IFLNK, data=os.fsencode(os.readlink(host)))
        else:
            mode = stat.S_IFREG | (mode | 0o600 if grant.writable else mode & 0o111 | 0o444)
            with open(host, "rb", opener=_open_no_link) as file:
                if not os.path.samestat(os.fstat(file.fileno()), found):
                    raise OSError(f"{host} was replaced meanwhile")
                source = _gits_file(file, item, grant) if repository else file
                yield from file_pieces(guest, source, policy.max_transfer, mode, modified)
        if grant.writable and not repository and not host.endswith("/.git"):
            tree.remember(guest, found)
    yield from folders  # filling a folder changes its time, and needs permission


def _items(
    grant: PathGrant, others: Sequence[PathGrant], policy: Policy, tree: HostTree
) -> Iterator[Item]:
    """Without what the guest has from another grant."""
    inner = [one.guest for one in others if one.guest.startswith(f"{grant.guest}/")]
    skipped = {grant.host + path[len(grant.guest) :] for path in inner}
    skipped.update(f"{grant.host}/{path}" for path in grant.left_out)
    top = grant.covers or grant
    return Walk(policy, top.guest, top.host, tree.has_written).items(grant.host, skipped)


def _gits_file(file: BinaryIO, item: Item, grant: PathGrant) -> BinaryIO:
    """A file in a repository's own folder, as the guest is to have it."""
    assert item.git_folder
    name = item.path[len(item.git_folder) + 1 :]
    if name in ("config", "config.worktree"):
        return io.BytesIO(git_folder.needed_settings(file.read()))
    if name.startswith("logs/"):
        return io.BytesIO(git_folder.without_urls(file.read()))
    if name == "index":
        return io.BytesIO(_skipping_filtered_files(file.read(), item.git_folder))
    if name == "info/exclude" and is_within(HOME, grant.guest):
        return io.BytesIO(file.read() + f"\n{HOME.removeprefix(grant.guest)}/\n".encode())
    return file


def _skipping_filtered_files(index: bytes, repository: str) -> bytes:
    """The guest's git has no filters, and would put what it stores in the place of such a file."""
    with contextlib.suppress(git.GitError):  # then write-back still refuses the stored form
        top = git.working_folder(repository)
        filtered = git.filtered_files(top)
        if filtered:
            return git.index_that_skips(top, index, filtered)
    return index


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
