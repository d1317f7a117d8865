"""pydantic-ai's own suite, unchanged, and one of its agents with a scripted model."""

import asyncio
import contextlib

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import (
    WorkspaceOutputLimitError,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
    conformance,
)

from codeact import PydanticAIWorkspace, Sandbox
from tests.support.executors import EXECUTORS, identify, kill

pytestmark = [pytest.mark.container, pytest.mark.anyio]


class TestSuite(conformance.WorkspaceBackendSuite):
    @pytest.fixture
    def executor(self):
        return EXECUTORS["container"]

    @pytest.fixture
    def made(self):
        return []

    @pytest.fixture
    def backend(self, box, made):
        made.append(PydanticAIWorkspace(box))
        return made[-1]

    @pytest.fixture
    def fresh_backend(self, executor, made):
        with contextlib.ExitStack() as stack:

            def make():
                stack.callback((box := Sandbox(executor)).close)
                made.append(PydanticAIWorkspace(box))
                return made[-1]

            yield make

    @pytest.fixture
    def attach_backend(self, made):
        return lambda ref: PydanticAIWorkspace(next(one.sandbox for one in made if one.ref == ref))

    @pytest.fixture
    def destroy_environment(self):
        return lambda backend: asyncio.to_thread(backend.sandbox.close)


async def test_an_agent(sandbox, tmp_path):
    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("run_script", {"source": "print(6 * 7)"})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    agent = Agent(FunctionModel(model))

    @agent.tool
    async def run_script(context: RunContext, source: str) -> str:
        await context.workspace.write_text("a.py", source)
        return (await context.workspace.run(["python", "a.py"])).stdout

    workspace = PydanticAIWorkspace(sandbox(write_paths={"/work": tmp_path}), working_dir="/work")
    assert (await agent.run("Go.", workspace=workspace)).output == "42\n"
    assert [path.name for path in tmp_path.iterdir()] == ["a.py"]


async def test_the_policy_holds_and_a_lost_guest_is_not_replaced(sandbox):
    workspace = PydanticAIWorkspace(box := sandbox(timeout=0.5, max_output=100))
    with pytest.raises(WorkspaceTimeoutError):
        await workspace.run(["sleep", "20"], timeout=600)
    with pytest.raises(WorkspaceOutputLimitError):
        await workspace.run(["seq", "100"])
    kill(identify(box))
    for _ in range(2):
        with pytest.raises(WorkspaceUnavailableError):
            await workspace.run(["sleep", "0.3"])
