"""Inspect's own checks, unchanged, and an evaluation with a scripted model."""

import subprocess
import sys

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from codeact import InspectConfig, Policy
from codeact.integrations.inspect_ai import InspectSandbox

pytestmark = [pytest.mark.container, pytest.mark.anyio]

NEED_ANOTHER_USER = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")

# It imports nothing of ours, so the sandbox type must come from the entry point.
EVALUATION = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

@scorer(metrics=[accuracy()])
def from_file():
    async def score(state, target):
        return Score(value=await sandbox().read_file("answer") == target.text)
    return score

def reply(messages, *_):
    command = {"command": "echo -n $(( $(cat n) * $(cat factor) ))$SUFFIX > answer"}
    output = ModelOutput.for_tool_call("mock", "bash", command)
    output = ModelOutput.from_content("mock", "done") if len(messages) > 1 else output
    output.usage = ModelUsage()
    return output

rows = [("6", "42!"), ("2", "14!"), ("3", "wrong")]
samples = [Sample("Go.", target=t, files={"n": n}, setup="echo 7 > factor") for n, t in rows]
task = Task(samples, solver=[use_tools(bash()), generate()], scorer=from_file(),
            sandbox=("codeact", "policy.toml"))
eval(task, model=get_model("mockllm/model", custom_outputs=reply), log_dir=".", display="none")
"""


@pytest.fixture
def sandbox_env(request, box):
    if request.node.originalname in NEED_ANOTHER_USER:
        request.applymarker(pytest.mark.xfail(reason="root is refused", strict=True))
    box.start()
    return InspectSandbox(box)


def test_an_evaluation(tmp_path):
    (tmp_path / "policy.toml").write_text('[env]\nSUFFIX = "!"')
    subprocess.run([sys.executable, "-c", EVALUATION], cwd=tmp_path, check=True)
    log = read_eval_log(next(tmp_path.glob("*.eval")))
    assert log.status == "success", log.error
    assert [sample.scores["from_file"].value for sample in log.samples] == [True, True, False]


def test_a_config_survives_the_log_and_holds_no_secret(tmp_path):
    policy = Policy(memory="1g", read_paths={"/data": tmp_path}, allow_hosts=["a.test"])
    config = InspectConfig(policy=policy, packages=["six"])
    again = InspectSandbox.config_deserialize(config.model_dump(mode="json"))
    assert again == config and hash(again) == hash(config) and again.make_policy().timeout == 600
    with pytest.raises(ValueError, match="policy file") as caught:
        InspectConfig(policy=Policy(env={"KEY": "hunter2"}))
    assert "hunter2" not in str(caught.value)
