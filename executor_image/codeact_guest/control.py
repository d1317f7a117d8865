"""What the supervisor and its worker agree on, beside the messages that they pass."""

import contextlib
import struct

LINK_DESCRIPTOR = 3
CONTROL_DESCRIPTOR = 4

# From a parked copy: its step and its pid.
REPORT = struct.Struct("QI")


def set_oom_score(process: int | str, score: int) -> None:
    """When memory runs out, the kernel kills a process at 1000 before any at 0."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/oom_score_adj", "wb", 0) as file:
        file.write(b"%d" % score)
