"""What a step and a tool call cost."""

import contextlib
import functools
import time
from collections.abc import Callable

from benchmarks.floor import Floor, GrpcioFloor
from benchmarks.measure import interleave, report, timed
from benchmarks.peers import PEERS, Peer
from codeact import Container, Policy, Sandbox
from codeact_harness.executors.container.engine import connect

STEP = "print(sum(range(100)))"
OUTPUT = "4950\n"
DATA_STACK = "import pandas, sklearn.linear_model, matplotlib.pyplot"
CALLS, FANNED_OUT, FORKS = 200, 1000, 20
TOOL_LOOP = f"for n in range({CALLS}): echo(n)\nprint('done')"
FAN_OUT = f"""
import asyncio
assert await asyncio.gather(*(echo(n) for n in range({FANNED_OUT}))) == [*range({FANNED_OUT})]
"""
FORK_LOOP = f"""
import os, time
started = time.perf_counter()
for _ in range({FORKS}):
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
(time.perf_counter() - started) / {FORKS}
"""


async def async_echo(n):
    return n


def step(box: Sandbox, before: str = "") -> None:
    assert box.run(before + STEP).stdout == OUTPUT


def tool_call(box: Sandbox, code: str = TOOL_LOOP, calls: int = CALLS) -> float:
    result = box.run(code)
    assert result.status == "ok", result
    return result.duration / calls


def after_a_pause(measure: Callable[[], float]) -> float:
    time.sleep(0.05)
    return measure()


def with_the_data_stack() -> None:
    with (
        Sandbox("container") as box,
        Sandbox("container", policy=Policy(checkpoints=False)) as plain,
    ):
        assert box.run(DATA_STACK).status == plain.run(DATA_STACK).status == "ok"
        # In tens: a step leaves work for the next, and the CPU limit pauses a guest in bursts.
        ten = timed(lambda: [step(box) for _ in range(10)])
        contenders = {
            "one bare fork, with its exit": lambda: plain.run(FORK_LOOP).value,
            "codeact": lambda: ten() / 10,
        }
        report("Back to back, with the data stack", interleave(contenders, rounds=10, turn=0.6))


def main() -> None:
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(connect())
        box = stack.enter_context(Sandbox("container", tools={"echo": lambda n: n}))
        forked = stack.enter_context(Sandbox("bubblewrap", tools={"echo": lambda n: n}))
        without_checkpoints = stack.enter_context(
            Sandbox("container", policy=Policy(checkpoints=False))
        )
        awaiting = stack.enter_context(Sandbox("bubblewrap", tools={"echo": async_echo}))
        floor = stack.enter_context(Floor())
        grpcio_floor = stack.enter_context(GrpcioFloor())
        plain = engine.create_container(
            Container().build(), ["sleep", "600"], network_disabled=True
        )
        stack.callback(engine.remove_container, plain, force=True)
        engine.start(plain)

        def docker_exec() -> None:
            call = engine.exec_create(plain, ["python", "-c", STEP])
            assert engine.exec_start(call).decode() == OUTPUT

        peers = {title: stack.enter_context(Peer(name)) for title, name in PEERS.items()}
        contenders = {
            "codeact, bubblewrap": timed(lambda: step(forked)),
            "codeact, container": timed(lambda: step(box)),
            "codeact, container, checkpoints off": timed(lambda: step(without_checkpoints)),
            "bare gRPC echo": timed(floor.echo),
            "bare gRPC echo, with grpcio's client": timed(grpcio_floor.echo),
            **{title: functools.partial(peer.step, STEP, OUTPUT) for title, peer in peers.items()},
            "docker exec python": timed(docker_exec),
        }
        paced = {name: functools.partial(after_a_pause, work) for name, work in contenders.items()}
        report("Later step, 50 ms apart", interleave(paced, rounds=10, turn=0.5))
        report("Later step, back to back", interleave(contenders, rounds=10, turn=0.3))

        echoes = timed(lambda: [floor.echo() for _ in range(CALLS)])
        contenders = {
            "codeact, bubblewrap": lambda: tool_call(forked),
            "codeact, bubblewrap, an async tool": lambda: tool_call(awaiting),
            "codeact, container": lambda: tool_call(box),
            "codeact, container, 1,000 at once": lambda: tool_call(box, FAN_OUT, FANNED_OUT),
            "bare gRPC echo": lambda: echoes() / CALLS,
            "Monty": lambda: peers["Monty"].step(TOOL_LOOP, "done\n") / CALLS,
            "DSPy": lambda: peers["DSPy"].step(TOOL_LOOP, "done\n") / CALLS,
        }
        report("Host tool call", interleave(contenders, rounds=15))
    with_the_data_stack()
