"""What running a program costs."""

import contextlib
import os
import shutil
import subprocess

from benchmarks.measure import interleave, report, timed
from codeact import Container, Sandbox
from codeact_harness.executors.container.engine import connect


def first_call() -> float:
    """It has to start the launcher."""
    with Sandbox("container") as box:
        box.run("pass")
        return timed(lambda: box.exec(["true"]))()


def main() -> None:
    with contextlib.ExitStack() as stack:
        engine, box = stack.enter_context(connect()), stack.enter_context(Sandbox("container"))
        image = Container().build()
        plain = engine.create_container(image, ["sleep", "600"], network_disabled=True)["Id"]
        stack.callback(engine.remove_container, plain, force=True)
        engine.start(plain)

        def ours() -> None:
            assert box.exec(["true"]).exit_code == 0

        def through_the_api() -> None:
            engine.exec_start(call := engine.exec_create(plain, ["true"]))
            assert engine.exec_inspect(call)["ExitCode"] == 0

        contenders = {
            "codeact": timed(ours),
            "codeact, a sandbox's first": first_call,
            "docker exec, through the API": timed(through_the_api),
        }
        if shutil.which("docker"):
            env = {**os.environ, "DOCKER_HOST": engine.address}
            command = ["docker", "exec", plain, "true"]
            contenders["docker exec"] = timed(lambda: subprocess.run(command, env=env, check=True))
        report('exec(["true"])', interleave(contenders, rounds=10, turn=0.5))
