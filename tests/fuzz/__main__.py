"""`python -m tests.fuzz SECONDS` shares the time among the targets, one process each."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["codeact", "codeact_harness", "codeact_proto", "h11"]):
    import codeact_proto.codec.records  # noqa: F401
    from tests.fuzz.targets import TARGETS

# The small parsers are covered within seconds.
WEIGHTS = {"values": 8, "messages": 8, "proxy": 8, "hosts": 2}


def fuzz(name, seconds):
    target, allowed, seeds = TARGETS[name]

    def run(data):
        with contextlib.suppress(allowed):
            target(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=4096"]
        atheris.Setup([name, corpus, *limits, f"-artifact_prefix={tempfile.gettempdir()}/"], run)
        atheris.Fuzz()


def fuzz_all(seconds):
    weights, failed = {name: WEIGHTS.get(name, 1) for name in TARGETS}, False
    for name, weight in weights.items():
        share = max(1, seconds * weight // sum(weights.values()))
        command = [sys.executable, "-m", "tests.fuzz", str(share), name]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        lines = run.stdout.decode(errors="replace").splitlines()
        print(f"{name}:", "\n".join(lines[-40:] if run.returncode else lines[-1:]), flush=True)
        failed |= bool(run.returncode)
    return failed


sys.exit(fuzz(sys.argv[2], int(sys.argv[1])) if sys.argv[2:] else fuzz_all(int(sys.argv[1])))
