"""What an agent and the command line add. The model's words are scripted, and take no time."""

import os
import pty
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import interleave, report, timed
from benchmarks.starts import first_result
from benchmarks.steps import STEP
from codeact import CodeAct, Pool
from tests.support.model_server import ModelServer, python

OFFLINE = {**os.environ, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
CODEACT = Path(sys.executable).with_name("codeact")
RUN = [CODEACT, "run", "--executor", "container", "--model", "openai/scripted"]
REPLY = python(f"{STEP}\nfinal_answer('done')")
ROUNDS = 5


def agent_run(agent: CodeAct, pool: Pool) -> float:
    time.sleep(0.2)
    started = time.perf_counter()
    assert agent(question="What is the sum?").answer == "done"
    seconds = time.perf_counter() - started
    time.sleep(0.2)
    pool.wait()
    return seconds


def process(*command: object, output: str | None = None, **variables: str):
    def run() -> None:
        printed = subprocess.check_output(
            command, env=OFFLINE | variables, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        assert output in (None, printed.decode()), printed

    return timed(run)


def until_the_prompt(variables: dict[str, str]) -> float:
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    started, shown = time.perf_counter(), b""
    with subprocess.Popen(RUN, env=OFFLINE | variables, **streams):
        os.close(theirs)
        while not shown.endswith(b"? "):
            shown += os.read(ours, 1000)
        seconds = time.perf_counter() - started
        os.write(ours, b"/exit\n")
    os.close(ours)
    return seconds


def main() -> None:
    with Pool("container", 1) as pool:
        agent = CodeAct(lm=lambda messages: REPLY, executor=pool)
        contenders = {
            "Sandbox, to its first result": lambda: first_result(pool),
            "CodeAct, a whole run of one step": lambda: agent_run(agent, pool),
        }
        report("From a pool", interleave(contenders, rounds=25))

    with ModelServer([REPLY] * (ROUNDS + 1)) as server:
        contenders = {
            "import litellm": process(sys.executable, "-c", "import litellm"),
            "codeact run": process(*RUN, "The sum?", output="done\n", **server.environment),
            "codeact run, until its prompt": lambda: until_the_prompt(server.environment),
            "codeact --help": process(CODEACT, "--help"),
            **{
                program: process(sys.executable, "-c", program)
                for program in ("from codeact import CodeAct", "import codeact")
            },
        }
        report("Whole processes", interleave(contenders, ROUNDS))
