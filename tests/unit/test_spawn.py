"""A program starts in the same way on a Python whose posix_spawn cannot begin a session."""

import os
import sys

import pytest

from codeact_guest import launcher

ENV = {b"PATH": os.defpath.encode(), b"WORD": b"hello"}


@pytest.fixture(params=["posix_spawn", "fork"], autouse=True)
def way(request, monkeypatch):
    def lacking(*_, **__):
        raise NotImplementedError("setsid unavailable on this platform")

    if request.param == "fork":
        monkeypatch.setattr(os, "posix_spawnp", lacking)


def test_it_has_its_session_its_streams_and_its_variables():
    code = b"import os; print(os.environ['WORD'], os.getsid(0))"
    output, theirs = os.pipe()
    with open(output) as said, open(theirs, "w") as end:
        child = launcher.spawn([os.fsencode(sys.executable), b"-c", code], ENV, {1: theirs})
        end.close()
        assert said.read() == f"hello {child}\n" and os.waitpid(child, 0)[1] == 0


def test_one_that_is_missing_raises():
    with pytest.raises(FileNotFoundError):
        launcher.spawn([b"no-such-program"], ENV, {})
