"""A granted path, as the messages that make its copy."""

import io
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

from codeact_harness.policy import PathGrant, Policy, is_within, walk, without_secrets
from codeact_harness.sandbox.transfers import file_pieces
from codeact_harness.sandbox.write_back.host_tree import HostTree
from codeact_proto import HOME
from codeact_proto.v1.executor_pb2 import FilePiece

# Below a repository, and below those of its submodules and worktrees.
_INNER = r"(/(modules|worktrees)/((?!/(refs|logs)/).)+)?"
_HOOKS = re.compile(_INNER + "/hooks/")  # they would fail without the host's programs
_CONFIG = re.compile(_INNER + r"/config(\.worktree)?")
_LOGS = re.compile(_INNER + "/(logs/.+|FETCH_HEAD)")


def private_paths(grant: PathGrant) -> list[str]:
    """The guest's copies of Git's folders, which it may change, and which never come back."""
    return (
        [f"{grant.guest}/{path}" for path in grant.checkout.repositories] if grant.checkout else []
    )


def pieces(grant: PathGrant, policy: Policy, tree: HostTree) -> Iterator[FilePiece]:
    """A writable copy has the host's permissions, which then follow a file wherever it is moved."""
    folders, limit = [], policy.max_transfer
    repositories = private_paths(grant)
    if not grant.is_folder:  # the file itself may not exist yet
        yield FilePiece(path=os.fsencode(posixpath.dirname(grant.guest)), mode=stat.S_IFDIR)
    for host, found in walk(policy, grant.guest, grant.host):
        guest = grant.guest + host[len(grant.host) :]
        name, mode = os.fsencode(guest), found.st_mode & 0o777
        in_git = next((guest[len(one) :] for one in repositories if is_within(guest, one)), None)
        if in_git and _HOOKS.match(in_git):
            continue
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
                source = _for_the_guest(file, in_git, grant) if in_git else file
                yield from file_pieces(guest, source, limit, stat.S_IFREG | mode)
        if grant.writable and in_git is None:
            tree.remember(guest, found)
    if not grant.writable:
        yield from (FilePiece(path=name, mode=stat.S_IFDIR | 0o555) for name in folders)


def _for_the_guest(file: BinaryIO, in_git: str, grant: PathGrant) -> BinaryIO:
    if _CONFIG.fullmatch(in_git):
        return io.BytesIO(without_secrets(file.read()))
    if _LOGS.fullmatch(in_git):  # `git pull URL` notes the URL, with its password
        return io.BytesIO(re.sub(rb"://[^/\s]*@", b"://", file.read()))
    if in_git == "/info/exclude" and is_within(HOME, grant.guest):
        return io.BytesIO(file.read() + f"\n{HOME.removeprefix(grant.guest)}/\n".encode())
    return file


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
