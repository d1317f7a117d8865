"""What a step and a tool call cost in a container."""

import contextlib

from benchmarks.floor import Floor
from benchmarks.measure import interleave, report, timed
from codeact import Container, Sandbox
from codeact_harness.executors.container.engine import connect

STEP = "print(sum(range(100)))"
OUTPUT = "4950\n"
CALLS = 200


def step(box: Sandbox) -> None:
    assert box.run(STEP).stdout == OUTPUT


def tool_call(box: Sandbox) -> float:
    result = box.run(f"for n in range({CALLS}): echo(n)")
    assert result.status == "ok"
    return result.duration / CALLS


def main() -> None:
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(connect())
        box = stack.enter_context(Sandbox("container", tools={"echo": lambda n: n}))
        floor = stack.enter_context(Floor())
        plain = engine.create_container(
            Container().build(), ["sleep", "600"], network_disabled=True
        )
        stack.callback(engine.remove_container, plain, force=True)
        engine.start(plain)

        def docker_exec() -> None:
            call = engine.exec_create(plain, ["python", "-c", STEP])
            assert engine.exec_start(call).decode() == OUTPUT

        contenders = {
            "codeact": timed(lambda: step(box)),
            "bare gRPC echo": timed(floor.echo),
            "docker exec python": timed(docker_exec),
        }
        report("Later step, back to back", interleave(contenders, rounds=10, turn=0.3))

        echoes = timed(lambda: [floor.echo() for _ in range(CALLS)])
        contenders = {"codeact": lambda: tool_call(box), "bare gRPC echo": lambda: echoes() / CALLS}
        report("Host tool call", interleave(contenders, rounds=15))
