"""The verdict on a guest's start."""

from codeact_harness.common import printable
from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Guest
from codeact_harness.executors.build.source import source_digest
from codeact_proto import PROTOCOL_VERSION
from codeact_proto.v1.executor_pb2 import Ready

# Dozens of guests may be starting at once on a small machine.
START_TIMEOUT = 120
_USUAL_REMEDY = (
    "Check that the image can run Python under the policy's memory and processes, or rebuild it "
    "with `codeact build`."
)


def check_handshake(guest: Guest, ready: Ready) -> None:
    """Raise unless it has our code, and is confined as its policy asks. This may block."""
    check_match(ready)
    guest.check(ready)


def check_match(ready: Ready) -> None:
    if ready.protocol != PROTOCOL_VERSION:
        difference = f"protocol {ready.protocol}, and this host speaks {PROTOCOL_VERSION}"
    elif ready.source_digest != source_digest():
        difference = f"guest code {printable(ready.source_digest[:40])}, not {source_digest()}"
    else:
        return
    raise ExecutorError(
        f"The image does not match this version of codeact: it has {difference}. "
        "Rebuild it with `codeact build`, or leave `image` unset so that the right one is built."
    )


def start_failure(guest: Guest, reason: str, remedy: str | None) -> ExecutorError:
    """For a guest that has been closed, and so has said its last."""
    said = printable(guest.stderr_tail().strip())
    last_words = f" It said:\n{said}" if said else ""
    return ExecutorError(
        f"The guest {reason} while starting. {remedy or _USUAL_REMEDY}{last_words}"
    )
