"""What a step and a tool call cost in a container."""

import contextlib
import functools
import time
from collections.abc import Callable

from benchmarks.floor import Floor
from benchmarks.measure import interleave, report, timed
from benchmarks.peers import Peer
from codeact import Container, Policy, Sandbox
from codeact_harness.executors.container.engine import connect

STEP = "print(sum(range(100)))"
OUTPUT = "4950\n"
CALLS = 200
TOOL_LOOP = f"for n in range({CALLS}): echo(n)\nprint('done')"


def step(box: Sandbox) -> None:
    assert box.run(STEP).stdout == OUTPUT


def tool_call(box: Sandbox) -> float:
    result = box.run(TOOL_LOOP)
    assert result.status == "ok"
    return result.duration / CALLS


def after_a_pause(measure: Callable[[], float]) -> float:
    time.sleep(0.05)
    return measure()


def main() -> None:
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(connect())
        box = stack.enter_context(
            Sandbox("container", tools={"echo": lambda n: n}, policy=Policy(checkpoints=False))
        )
        parking = stack.enter_context(Sandbox("container"))
        floor = stack.enter_context(Floor())
        plain = engine.create_container(
            Container().build(), ["sleep", "600"], network_disabled=True
        )
        stack.callback(engine.remove_container, plain, force=True)
        engine.start(plain)

        def docker_exec() -> None:
            call = engine.exec_create(plain, ["python", "-c", STEP])
            assert engine.exec_start(call).decode() == OUTPUT

        dspy, jupyter, llm_sandbox = (
            stack.enter_context(Peer(name)) for name in ("dspy", "jupyter", "llm_sandbox")
        )
        off = {"codeact, checkpoints off": timed(lambda: step(box))}
        on = {"codeact": timed(lambda: step(parking))}
        others = {
            "bare gRPC echo": timed(floor.echo),
            "DSPy": lambda: dspy.step(STEP, OUTPUT),
            "Jupyter kernel": lambda: jupyter.step(STEP, OUTPUT),
            "docker exec python": timed(docker_exec),
            "llm-sandbox": lambda: llm_sandbox.step(STEP, OUTPUT),
        }
        paced = {
            name: functools.partial(after_a_pause, work)
            for name, work in (on | off | others).items()
        }
        report("Later step, 50 ms apart", interleave(paced, rounds=10, turn=0.5))
        report("Later step, back to back", interleave(off | on | others, rounds=10, turn=0.3))

        echoes = timed(lambda: [floor.echo() for _ in range(CALLS)])
        contenders = {
            "codeact": lambda: tool_call(box),
            "bare gRPC echo": lambda: echoes() / CALLS,
            "DSPy": lambda: dspy.step(TOOL_LOOP, "done\n") / CALLS,
        }
        report("Host tool call", interleave(contenders, rounds=15))
