"""How each agent is given a task. Each returns its answer to the task's last question."""

import inspect
import tempfile
from contextlib import suppress
from pathlib import Path

import pydantic

from benchmarks.eval.models import Call, Model, OurModel, SmolagentsModel, smolagents
from benchmarks.eval.task import Attachment, Task
from codeact import CodeAct, File, NoAnswerError, Policy, Predict, ReAct, Tool
from codeact.integrations.smolagents import SmolagentsExecutor

_JSON_TYPES = {int: "integer", float: "number", str: "string", list: "array"}


def codeact(task: Task, model: Model, calls: list[Call], executor: str, max_steps: int) -> object:
    tools = list(task.tools())
    if task.sub_agent:
        reader = Predict(task.sub_agent.signature, instructions=task.sub_agent.instructions)
        tools.append(reader.as_tool(task.sub_agent.name))
    lm = OurModel(model, calls)
    agent = CodeAct(
        _signature(task), tools, max_steps, executor=executor, lm=lm, skills=task.skills
    )
    return _ask(agent, task)


def react(task: Task, model: Model, calls: list[Call], executor: str, max_steps: int) -> object:
    return _ask(ReAct(_signature(task), task.tools(), max_steps, lm=OurModel(model, calls)), task)


def code_agent(
    task: Task, model: Model, calls: list[Call], executor: str, max_steps: int
) -> object:
    """smolagents has no typed outputs and no file inputs, so it is told the type and the paths."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        variables = dict(task.inputs)
        for name, value in task.inputs.items():
            if isinstance(value, Attachment):
                Path(folder, value.name).write_text(value.text)
                variables[name] = f"/data/{value.name}"

        sandbox = SmolagentsExecutor(executor, policy=Policy(read_paths={"/data": folder}))
        agent = smolagents.CodeAgent(
            [_SmolagentsTool(tool) for tool in task.tools()],
            SmolagentsModel(model, calls),
            executor=sandbox,
            max_steps=max_steps,
            additional_authorized_imports=["*"],
            verbosity_level=smolagents.LogLevel.OFF,
        )
        form = f"\nThe final answer must be a single {type(task.expected).__name__}."
        try:
            for question in [*task.earlier_questions, task.question]:
                answer = agent.run(question + form, additional_args=variables, reset=False)
                variables = {}
        finally:
            sandbox.cleanup()
    return answer


AGENTS = {"codeact": codeact, "react": react, "smolagents": code_agent}


def _signature(task: Task) -> str:
    inputs = ", ".join(["question", *(f"{name}: Any" for name in task.inputs)])
    return f"{inputs} -> answer: {type(task.expected).__name__}"


def _ask(agent: CodeAct | ReAct, task: Task) -> object:
    inputs = dict(task.inputs)
    for name, value in task.inputs.items():
        if isinstance(value, Attachment):
            inputs[name] = File(name=value.name, data=value.text.encode())

    if not task.earlier_questions:
        return agent(question=task.question, **inputs).answer
    with agent.conversation() as chat:
        for question in task.earlier_questions:
            with suppress(NoAnswerError):
                chat(question=question, **inputs)
            inputs = {}
        return chat(question=task.question).answer


class _SmolagentsTool(smolagents.Tool):
    """A function, with all that our agents are told of it, the shape of its result included."""

    skip_forward_signature_validation = True

    def __init__(self, function) -> None:
        described = Tool(function).format_as_litellm_function_call()["function"]
        returns = inspect.signature(function).return_annotation
        self.name = described["name"]
        self.description = described["description"]
        self.inputs = described["parameters"]["properties"]
        self.output_type = _JSON_TYPES.get(getattr(returns, "__origin__", returns), "object")
        if returns not in _JSON_TYPES:
            self.output_schema = pydantic.TypeAdapter(returns).json_schema()
        self.forward = function
        super().__init__()
