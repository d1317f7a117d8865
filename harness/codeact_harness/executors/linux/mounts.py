"""Whether a guest has the very read paths that the host meant."""

import os
from collections.abc import Sequence

from codeact_harness.executors.base import MountFailed
from codeact_harness.policy import PathGrant
from codeact_proto.v1.executor_pb2 import Mount, Ready


def check_mounts(grants: Sequence[PathGrant], ready: Ready) -> None:
    mounts = {mount.path: mount for mount in ready.mounts}
    for grant in grants:
        if not grant.why_copied and not _is_same(grant.host, mounts.get(grant.guest)):
            raise MountFailed


def _is_same(path: str, mount: Mount | None) -> bool:
    """An engine outside our own container may have a different folder of the same name."""
    try:
        ours = os.stat(path)
    except OSError:
        return False
    # A virtual machine's file sharing changes the numbers, and keeps the time to the nanosecond.
    return mount is not None and (
        (mount.device, mount.inode) == (ours.st_dev, ours.st_ino)
        or (mount.modified_ns == ours.st_mtime_ns and ours.st_mtime_ns % 10**9 != 0)
    )
