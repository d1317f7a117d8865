"""npm's SDK under Node. `make test-node` installs it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.e2b import sdk_variables

pytestmark = pytest.mark.container

FOLDER = Path(__file__).parent


def test_npms_sdk(server):
    done = subprocess.run(
        ["node", "--test", "--test-reporter=tap", "--test-force-exit"],
        cwd=FOLDER,
        env={"PATH": os.environ["PATH"], **sdk_variables(server)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "# pass 11\n" in done.stdout
