"""A Python session in a guest, with the host's tools and under a policy."""

from codeact_harness.sandbox.files.undo import Summary, summaries, undo_ended
from codeact_harness.sandbox.output import decoding
from codeact_harness.sandbox.parking import LastingSandbox
from codeact_harness.sandbox.sandbox import Sandbox
from codeact_harness.sandbox.snapshots import stored
from codeact_harness.sandbox.snapshots.snapshot import About, Snapshot
from codeact_harness.sandbox.steps.call_log import CallWatcher
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.steps.outcome import LOST_GUEST
from codeact_harness.sandbox.steps.step import MAX_CODE_SIZE
from codeact_harness.session.environment import Environment
from codeact_harness.session.source import ExecutorLike, GuestSource, choose
