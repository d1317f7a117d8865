"""What the host and a warm parent agree on.

Their socket is the parent's stdin, and keeps each message whole. The parent says `READY`, or why it
cannot preload. A request is the name of a cgroup, with the guest's stdin, stdout and stderr and,
under cgroup v1, a `tasks` file for each hierarchy. The reply has a pidfd, or says why it has none.
"""

from typing import NamedTuple

READY = b"ready"
MAX_MESSAGE = 1 << 16

# The guest's source, and the Python that runs it.
ROOT = "/opt/codeact"

# Under cgroup v2 the parent sees its guests' cgroups here. A guest sees only its own.
CGROUPS = "/sys/fs/cgroup"

# Whom everything runs as, inside. If the host is root, that is who it is outside too.
USER = 65534


class Layout(NamedTuple):
    """Marshalled, as the first message to a guest's stderr, which its parent never reads."""

    scratch: dict[str, int]
    """The size of each tmpfs."""
    mounts: list[str]
    """The read paths. The parent has them already, and a tmpfs would cover some."""
    hierarchies: list[str]
    """Under cgroup v1, the controllers of each, such as "cpu,cpuacct"."""
    open_files: int
