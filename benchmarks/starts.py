"""From asking for a sandbox to its first result. Tear-down is not counted, but for `docker run`."""

import contextlib
import subprocess
import time

from benchmarks.measure import interleave, report, timed
from benchmarks.peers import PEERS, Peer, docker_environment
from benchmarks.steps import OUTPUT, STEP
from codeact import Bubblewrap, Container, Pool, Sandbox

WITH_PANDAS = f"import pandas\n{STEP}"
FORKS_PANDAS = Bubblewrap(preload=["pandas"])


def first_result(executor, code: str = STEP) -> float:
    if isinstance(executor, Pool):
        executor.wait()
    time.sleep(0.2)
    started = time.perf_counter()
    with Sandbox(executor) as box:
        assert box.run(code).stdout == OUTPUT
        seconds = time.perf_counter() - started
    if isinstance(executor, Pool):
        executor.wait()  # or the refill would slow the next contender
    return seconds


def main() -> None:
    command = ["docker", "run", "--rm", "--network", "none", Container().build(), "python", "-c"]
    environment = docker_environment()

    def docker_run(code: str):
        return timed(lambda: subprocess.run([*command, code], env=environment, check=True))

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(Pool("container", 1))
        preloaded = stack.enter_context(Pool("container", 1, preload=["pandas"]))

        def peer(name: str):
            started = stack.enter_context(Peer(name))
            return lambda: started.first_result(STEP, OUTPUT)[0]

        contenders = {
            "codeact, bubblewrap": lambda: first_result("bubblewrap"),
            "codeact, container from a pool": lambda: first_result(pool),
            "codeact, container": lambda: first_result("container"),
            "docker run": docker_run("pass"),
            "llm-sandbox, from its pool": peer("llm_sandbox_pool"),
            **{title: peer(name) for title, name in PEERS.items()},
        }
        report("First result", interleave(contenders, rounds=11))
        contenders = {
            "codeact, bubblewrap": lambda: first_result(FORKS_PANDAS, WITH_PANDAS),
            "codeact, container from a pool": lambda: first_result(preloaded, WITH_PANDAS),
            "codeact, container": lambda: first_result("container", WITH_PANDAS),
            "docker run": docker_run("import pandas"),
        }
        report("First result, with pandas", interleave(contenders, rounds=11))
