import pytest

from codeact import Policy
from codeact_harness.sandbox.losses import Loss
from codeact_harness.sandbox.output import Output
from codeact_harness.sandbox.steps.outcome import StepFacts, outcome
from codeact_proto.v1.executor_pb2 import Died, Error, Exit, Finished

GONE, EXPIRED, STARVED = Loss("stopped"), Loss("was closed", expired=True), Loss("stopped", True)
STOPPED = Finished(error=Error(type="KeyboardInterrupt", traceback="line\nKeyboardInterrupt\n"))
NO_MEMORY = Finished(error=Error(type="MemoryError"), out_of_memory=True, not_run=True)


def result(sent=True, **facts):
    return outcome(StepFacts(output=Output(100), number=3, sent=sent, **facts), Policy(), None)


@pytest.mark.parametrize(
    ("facts", "expected", "notes"),
    [
        ({"finished": Finished()}, "ok kept ran", []),
        ({"finished": Finished(), "loss": GONE}, "ok lost ran", ["replaced"]),
        ({"finished": Finished(), "stopped_by": "interrupt"}, "ok kept ran", []),
        ({"finished": Finished(), "stopped_by": "timeout"}, "timeout kept ran", []),
        ({"finished": Finished(overran=True)}, "timeout kept ran", []),
        ({"finished": STOPPED, "stopped_by": "interrupt"}, "error kept ran", []),
        ({"finished": STOPPED, "stopped_by": "budget"}, "timeout kept ran", []),
        ({"finished": NO_MEMORY}, "out_of_memory kept", ["not run"]),
        ({"died": Died(restored_step=2)}, "crashed rolled_back ran", ["end of step 2"]),
        ({"died": Died(restored_step=2), "loss": GONE}, "crashed lost ran", ["replaced"]),
        ({"died": Died(out_of_memory=True)}, "out_of_memory lost ran", ["Files are still"]),
        ({"died": Died(before_step=True)}, "crashed lost", ["Files are still", "not run"]),
        ({"died": Died(), "stopped_by": "timeout"}, "timeout lost ran", ["Files are still"]),
        ({"loss": GONE}, "crashed lost ran", ["replaced"]),
        ({"loss": STARVED}, "out_of_memory lost ran", ["replaced"]),
        ({"loss": EXPIRED}, "timeout lost ran", []),
        ({"loss": GONE, "sent": False}, "crashed lost", ["replaced", "not run"]),
        ({"stopped_by": "interrupt", "sent": False}, "error kept", ["not run"]),
        ({"stopped_by": "budget", "sent": False}, "timeout kept", ["not run"]),
        (
            {"finished": Finished(), "answer": b"?", "notes": ("a",)},
            "ok kept ran",
            ["a", "ignored"],
        ),
    ],
)
def test_what_happened_decides(facts, expected, notes):
    made = result(**facts)
    assert f"{made.status} {made.state}{' ran' * made.ran}" == expected
    assert (made.error is None) == (made.status == "ok")
    assert made.restored_step == (2 if made.state == "rolled_back" else None)
    assert all(part in note for part, note in zip(notes, made.notes, strict=True))


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ({"finished": Finished(error=Error(type="SystemExit", message="3"))}, None),
        ({"died": Died(cause="exited with status 3")}, None),
        ({"finished": Finished(exit=Exit())}, 0),
        ({"died": Died(exit=Exit(code=259))}, 3),
        ({"died": Died(exit=Exit(code=3)), "stopped_by": "timeout"}, None),
    ],
)
def test_the_exit_code_is_never_read_from_words(facts, code):
    assert result(**facts).exit_code == code


def test_a_timeout_shows_where_the_step_was():
    trace = result(finished=STOPPED, stopped_by="timeout").error.traceback
    assert trace.startswith("line\nTimeoutError: the step ran for more than 30 s")
