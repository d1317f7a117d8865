"""`python -m tests.fuzz SECONDS` shares the time among the targets, one process each."""

import contextlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

COVERED = ["codeact", "codeact_harness", "codeact_proto", "h11"]
with contextlib.redirect_stderr(io.StringIO()), atheris.instrument_imports(include=COVERED):
    import codeact_proto.codec.records  # noqa: F401
    from tests.fuzz.splicing import splicer
    from tests.fuzz.targets import TAKE_VALUES, TARGETS

# The small parsers are covered within seconds.
WEIGHTS = {"values": 8, "answers": 8, "messages": 6, "proxy": 6, "write_back": 3}
WEIGHTS |= {"client_text": 3, "run_code": 3}


def fuzz(name, seconds):
    target, allowed, seeds = TARGETS[name]
    splice = name in TAKE_VALUES and splicer(seeds)

    def run(data):
        with contextlib.suppress(allowed):
            target(data)

    def mutate(data, max_size, seed):
        if splice and seed % 3:
            return splice(data, seed)[:max_size]
        return atheris.Mutate(data, max_size)

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024", "-max_len=4096"]
        arguments = [name, corpus, *limits, f"-artifact_prefix={tempfile.gettempdir()}/"]
        atheris.Setup(arguments, run, custom_mutator=mutate)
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
