"""Score agents with a real model. Run it again after a stop: replies are cached."""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from benchmarks.eval.agents import AGENTS
from benchmarks.eval.local_model import LocalModel
from benchmarks.eval.models import Model, smolagents
from benchmarks.eval.reply_cache import ReplyCache
from benchmarks.eval.report import Run, table
from benchmarks.eval.task import Task, grade
from benchmarks.eval.tasks import PARTS
from codeact import CodeActError, ContextWindowError, NoAnswerError
from codeact_harness.common.cache import cache_folder
from codeact_harness.errors import suggest

FOLDER = cache_folder() / "eval"
# A small model on two cores needs minutes for a long prompt.
_CALL_SECONDS = 3600


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "make eval ARGS=", None, __doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--model", help="a litellm name; without one, the local model is used")
    add("--api-base", help="the address of that model's server, if it is your own")
    add("--local", default="HuggingFaceTB/SmolLM3-3B", help="a model on Hugging Face")
    add("--part", choices=PARTS, default="tuning", help="which tasks to run")
    add("--only", nargs="+", metavar="NAME", help="only these kinds or tasks")
    add("--agents", nargs="+", choices=AGENTS, default=list(AGENTS), help="which agents to run")
    add("--executor", default="auto", help="where the code runs")
    add("--max-steps", type=int, default=5, help="for each question")
    add("--max-tokens", type=int, default=500, help="for each reply; raise it if the model reasons")
    add("--jobs", type=int, default=1, help="how many tasks run at once")
    add("--transcripts", type=Path, default=FOLDER / "transcripts", help="where to write them")
    return parser.parse_args(arguments)


def chosen_runs(options: argparse.Namespace) -> list[tuple[str, str, Task]]:
    """Each is an agent, a kind and a task."""
    tasks = [(kind, task) for kind, tasks in PARTS[options.part].items() for task in tasks]
    if options.only:
        names = {name for kind, task in tasks for name in (kind, task.name)}
        for name in set(options.only) - names:
            sys.exit(f"eval: the part {options.part} has no {name!r}. {suggest(name, names)}")
        tasks = [(kind, task) for kind, task in tasks if {kind, task.name} & set(options.only)]
    return [
        (agent, kind, task)
        for agent in options.agents
        for kind, task in tasks
        if agent != "react" or task.tools()
        if agent == "codeact" or not task.needs_codeact
    ]


@contextmanager
def chosen_model(options: argparse.Namespace) -> Iterator[Model]:
    # A model that takes no temperature runs at its own.
    sampling = {"temperature": 0, "max_tokens": options.max_tokens, "drop_params": True}
    connection = {"timeout": _CALL_SECONDS, "api_base": options.api_base}
    cache = ReplyCache(FOLDER / "replies")
    if options.model:
        yield Model(options.model, sampling, connection, cache)
        return
    local = LocalModel(options.local, FOLDER / "models")
    with local.serving(options.jobs) as address:
        connection.update(api_base=address, api_key="none")
        yield Model(f"openai/{local.name}", sampling, connection, cache)


def run_task(agent: str, kind: str, task: Task, model: Model, options: argparse.Namespace) -> Run:
    """Only an agent's failure to answer is scored. A failed server or sandbox ends the round."""
    calls = []
    try:
        answer = AGENTS[agent](task, model, calls, options.executor, options.max_steps)
    except (NoAnswerError, ContextWindowError) as error:
        run = Run(agent, kind, task, "unanswered", type(error).__name__, calls)
    else:
        run = Run(agent, kind, task, grade(answer, task.expected), str(answer), calls)

    folder = options.transcripts / quote(model.name, safe="") / agent
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{task.name}.txt").write_text(run.transcript(), encoding="utf-8")
    print(run.summary(), file=sys.stderr)
    return run


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    chosen = chosen_runs(options)
    # The model's server ends first, so that Ctrl-C does not wait for its replies.
    with ThreadPoolExecutor(options.jobs) as pool, chosen_model(options) as model:
        try:
            runs = list(pool.map(lambda one: run_task(*one, model, options), chosen))
        except (CodeActError, smolagents.AgentGenerationError) as error:
            sys.exit(f"eval: {error}\nThe replies so far are kept. Run it again to go on.")
    print(f"\n{model.name}, {options.part} tasks\n\n{table(runs)}")
    print(f"The transcripts are in {options.transcripts}.")


if __name__ == "__main__":
    main()
