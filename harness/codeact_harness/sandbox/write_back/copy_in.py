"""A granted path, as the messages that make its copy."""

import os
import posixpath
import stat
from collections.abc import Iterator

from codeact_harness.policy import PathGrant, walk
from codeact_harness.sandbox.transfers import file_pieces
from codeact_harness.sandbox.write_back.host_tree import HostTree
from codeact_proto.v1.executor_pb2 import FilePiece


def pieces(grant: PathGrant, limit: int, tree: HostTree) -> Iterator[FilePiece]:
    """A writable copy has the host's permissions, which then follow a file wherever it is moved."""
    folders = []
    if not grant.is_folder:  # the file itself may not exist yet
        yield FilePiece(path=os.fsencode(posixpath.dirname(grant.guest)), mode=stat.S_IFDIR)
    for host, found in walk(grant.host):
        guest = grant.guest + host[len(grant.host) :]
        name, mode = os.fsencode(guest), found.st_mode & 0o777
        if stat.S_ISDIR(found.st_mode):
            folders.append(name)
            is_inner = grant.writable and guest != grant.guest
            yield FilePiece(path=name, mode=stat.S_IFDIR | (mode | 0o700) * is_inner)
        elif stat.S_ISLNK(found.st_mode):
            yield FilePiece(path=name, mode=stat.S_IFLNK, data=os.fsencode(os.readlink(host)))
        else:
            mode = mode | 0o600 if grant.writable else mode & 0o111 | 0o444
            with open(host, "rb", opener=_open_no_link) as file:
                if not os.path.samestat(os.fstat(file.fileno()), found):
                    raise OSError(f"{host} was replaced meanwhile")
                yield from file_pieces(guest, file, limit, stat.S_IFREG | mode)
        if grant.writable:
            tree.remember(guest, found)
    if not grant.writable:
        yield from (FilePiece(path=name, mode=stat.S_IFDIR | 0o555) for name in folders)


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
