"""Which files a program that dies by a signal leaves unfinished."""

import io
import os
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_a_look_just_after_its_death_does_not_forget_its_files(tmp_path):
    from codeact_guest.files import journal
    from codeact_guest.supervisor.programs.program import Program
    from codeact_proto.v1.plain import StartProgram

    path = tmp_path / "half"
    with open(path, "w") as file, subprocess.Popen(["sleep", "20"], stdout=file) as process:
        program = Program(StartProgram())
        program.pid, program.members = process.pid, {process.pid}
        program.look_at_files()
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        time.sleep(0.05)
        program.look_at_files()
    notes = journal.Journal(io.BytesIO())
    program.note_files(notes, was_cut_short=True)
    assert not notes.take().has_finished(path.stat(), after_stop=False)
