"""Who may read a host file, so that what takes its place is no more open."""

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

GROUP = 0o070
OTHERS = 0o007

# With one of these, the group's bits are only a ceiling for the entries in it.
_ACL = "system.posix_acl_access"


class Permissions(NamedTuple):
    mode: int
    group: int
    acl: bytes | None = None

    @staticmethod
    def of(descriptor: int) -> "Permissions":
        found = os.fstat(descriptor)
        acl = None
        with contextlib.suppress(OSError, AttributeError):  # it has none, or this is not Linux
            acl = os.getxattr(descriptor, _ACL)
        return Permissions(stat.S_IMODE(found.st_mode), found.st_gid, acl)

    def narrowed(self, allowed: int, origin: "Permissions | None" = None) -> "Permissions":
        """No more than `allowed`, and for a group other than the origin's no more than for all."""
        if origin and (origin.group, origin.acl) != (self.group, self.acl):
            allowed &= ~GROUP | (origin.mode & OTHERS) << 3
        return self._replace(mode=self.mode & (allowed | ~(GROUP | OTHERS)))

    def give_to(self, descriptor: int) -> None:
        if (now := Permissions.of(descriptor)) == self:
            return
        with contextlib.suppress(OSError):  # we need not be a member
            if now.group != self.group:
                os.fchown(descriptor, -1, self.group)
            if self.acl:
                os.setxattr(descriptor, _ACL, self.acl)
            elif now.acl:
                os.removexattr(descriptor, _ACL)
        given = Permissions.of(descriptor)._replace(mode=self.mode)
        os.fchmod(descriptor, given.narrowed(0o777, self).mode)


def permissions_of(folder: int, name: str) -> Permissions | None:
    """None unless it is a regular file or a folder."""
    found = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
        return None
    try:
        descriptor = os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except PermissionError:
        return Permissions(stat.S_IMODE(found.st_mode), found.st_gid)
    try:
        return Permissions.of(descriptor)
    finally:
        os.close(descriptor)


def hidden_by(root: str, names: Sequence[str]) -> int:
    """The permission bits of those whom `root`, or a folder on the way down from it, keeps out."""
    hidden = 0
    for depth in range(len(names) + 1):
        mode = os.lstat(os.path.join(root, *names[:depth])).st_mode
        if not mode & stat.S_IXGRP:
            hidden |= GROUP
        if not mode & stat.S_IXOTH:
            hidden |= OTHERS
    return hidden


def allowed_by(mode: int) -> int:
    """Whoever may read under `mode` may keep all that the host would give them."""
    readers = mode & 0o044
    return 0o700 | mode & 0o777 | readers >> 1 | readers >> 2
