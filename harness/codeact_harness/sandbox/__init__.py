"""A Python session in a guest, with the host's tools and under a policy."""

from codeact_harness.sandbox.core import SandboxCore
from codeact_harness.sandbox.files.undo import Summary, summaries, summary_of, undo_ended
from codeact_harness.sandbox.losses import LOST_GUEST
from codeact_harness.sandbox.output import OnBytes, calling, decoding
from codeact_harness.sandbox.process import Process
from codeact_harness.sandbox.programs.outcome import signal_name
from codeact_harness.sandbox.programs.request import command_text
from codeact_harness.sandbox.sandbox import Sandbox, as_sandbox, check_runs_programs, skills_of
from codeact_harness.sandbox.setup_code import SetupCode
from codeact_harness.sandbox.snapshot_taker import GaveWay
from codeact_harness.sandbox.snapshots import stored
from codeact_harness.sandbox.snapshots.data import About, SnapshotData, size_limit
from codeact_harness.sandbox.snapshots.snapshot import Snapshot
from codeact_harness.sandbox.snapshots.spool import Block, Spool
from codeact_harness.sandbox.steps.call_log import (
    CallLog,
    CallWatcher,
    Fate,
    describe_call,
    fate_of,
)
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.sandbox.steps.step import MAX_CODE_SIZE
from codeact_harness.sandbox.trials.box import TrialBox
from codeact_harness.sandbox.trials.trial import MissingProgram, NoResult, Trial, TrialResult
from codeact_harness.session.environment import Environment
from codeact_harness.session.handshake import START_TIMEOUT, check_handshake, start_failure
from codeact_harness.session.source import ExecutorLike, GuestSource, choose
