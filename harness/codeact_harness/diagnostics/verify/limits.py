"""Probes of limits, each tried just under and just over.

They use small limits, since a user's own may be far too large to fill. Those are read back from the
kernel whenever a guest starts, as `read_back` does here.
"""

from codeact_harness.common import format_size
from codeact_harness.diagnostics.verify.context import Probe, ProbeContext, evaluate, expect
from codeact_harness.executors.linux.rules import OPEN_FILES

_FILL = """
import contextlib, os
paths = [f"{folder}/fill" for folder in ("/tmp", "/dev/shm") if os.path.isdir(folder)]
for path in paths:
    with contextlib.suppress(OSError), open(path, "wb", buffering=0) as file:
        for _ in range(24 * 16): file.write(bytes(2**16))
sum(os.path.getsize(path) for path in paths if os.path.exists(path))
"""

_SPAWN = """
import subprocess
children = []
try:
    while len(children) < 70: children.append(subprocess.Popen(["sleep", "60"]))
except OSError: pass
len(children)
"""

# The share of the time in which the loop really ran. gVisor's own count of that is too high, so it
# is judged by the work done. Waiting for a processor lengthens only a few rounds, not the median.
_BURN = """
import statistics, time
rounds = []
start = last = time.monotonic()
while last - start < 1.5:
    sum(range(2000))
    now = time.monotonic()
    rounds.append(now - last)
    last = now
len(rounds) * statistics.median(rounds) / (last - start)
"""

_OPEN = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = []
try:
    while len(held) < limit + 10: held.append(os.open("/dev/null", os.O_RDONLY))
except OSError: pass
for descriptor in held: os.close(descriptor)
len(held)
"""


def read_back(context: ProbeContext) -> str:
    policy = context.shared.start().policy
    return (
        f"{format_size(policy.memory)} with no swap, {policy.cpus:g} CPU, {policy.processes} "
        f"processes, {format_size(policy.disk)} of disk"
    )


def memory(context: ProbeContext) -> str:
    box = context.fresh(memory="256m", read_paths={})
    fits = 130 if context.on_gvisor else 200  # The guest takes the rest, most of all in a pod.
    fits -= (40 if context.on_gvisor else 10) * context.as_program
    under, over = (box.run(f"len(b'x' * ({size} << 20))").status for size in (fits, 260))
    expect((under, over) == ("ok", "out_of_memory"), f"{fits} MiB: {under}; 260 MiB: {over}")
    return f"under 256 MiB, {fits} fitted and 260 did not"


def cpus(context: ProbeContext) -> str:
    share = evaluate(context.fresh(cpus=0.25), _BURN)
    expect(share < 0.35, f"under 0.25 CPU, a busy loop got {share:.2f}")
    return f"under 0.25 CPU, a busy loop got {share:.2f}"


def processes(context: ProbeContext) -> str:
    started = evaluate(context.fresh(processes=64), _SPAWN)
    expect(16 <= started < 64, f"under a limit of 64, {started} more were started")
    return f"under a limit of 64, {started} more were started"


def disk(context: ProbeContext) -> str:
    size = evaluate(context.fresh(disk="16m", read_paths={}), _FILL)
    expect(14 << 20 <= size <= 16 << 20, f"under 16 MiB, {format_size(size)} was written")
    return f"under 16 MiB, {format_size(size)} was written"


def open_files(context: ProbeContext) -> str:
    opened = evaluate(context.shared, _OPEN, limit=OPEN_FILES)
    expect(OPEN_FILES - 50 < opened < OPEN_FILES, f"{opened} more could be opened")
    return f"{opened} more could be opened"


def time(context: ProbeContext) -> str:
    # On a slow machine, a program's own start takes a good part of a second.
    limit = round(1.5 + 2 * context.fresh().run("pass").duration, 1)
    box = context.fresh(timeout=limit)
    short = 0.7
    long = round(limit + 0.3, 1)
    under, over = (box.run(f"import time; time.sleep({pause})").status for pause in (short, long))
    expect((under, over) == ("ok", "timeout"), f"{short} s: {under}; {long} s: {over}")
    stuck = box.run("sum(range(10**12))")
    is_stopped = stuck.status == "timeout" and stuck.duration < limit + 3.5
    expect(is_stopped, "a loop in C outlived its deadline")
    return (
        f"under {limit} s, {short} passed and {long} did not; a loop in C ended at "
        f"{stuck.duration:.1f}"
    )


def output(context: ProbeContext) -> str:
    box = context.fresh(max_output=1000)
    under, over = (box.run(f"print('x' * {size}, end='')") for size in (1000, 1001))
    expect(len(under.stdout) == 1000 and not under.truncated, "output within the limit was cut")
    expect(over.truncated and over.stdout.count("x") == 1000, "output over the limit was kept")
    return "under 1000 bytes, 1000 were kept whole and 1001 were cut"


PROBES = [
    Probe(12, read_back, "container"),
    Probe(13, memory),
    Probe(14, cpus, "container"),
    Probe(15, processes, "container"),
    Probe(15, open_files, "container"),
    Probe(16, disk),
    Probe(17, time),
    Probe(18, output),
]
