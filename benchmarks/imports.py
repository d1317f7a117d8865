"""Whole processes, so Python's own start is in each."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import interleave, report, timed

OFFLINE = {**os.environ, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def process(*command: object):
    return timed(lambda: subprocess.run(command, env=OFFLINE, check=True, capture_output=True))


def main() -> None:
    programs = "import codeact", "from codeact import CodeAct", "import litellm"
    contenders = {program: process(sys.executable, "-c", program) for program in programs}
    contenders["codeact --help"] = process(Path(sys.executable).with_name("codeact"), "--help")
    report("Start-up", interleave(contenders, rounds=5))
