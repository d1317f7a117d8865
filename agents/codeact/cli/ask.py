"""`codeact run`. The steps go to stderr, and only the answer to stdout."""

import argparse
import contextlib
import dataclasses
import gc
import json
import os
import select
import stat
import sys
from typing import Any

import pydantic_core

from codeact.agents.codeact import CodeAct
from codeact.budget import Budget
from codeact.cli import host_tools, options
from codeact.cli.approvals import Terminal
from codeact.cli.chat import converse
from codeact.cli.display import Screen, print_json
from codeact.cli.leftovers import Leftovers
from codeact.errors import NoAnswerError
from codeact.events import Event
from codeact.models import litellm
from codeact.models.base import EXAMPLE
from codeact.models.lm import as_model
from codeact.prediction import Prediction
from codeact.prompting import prompts
from codeact.signatures.classes import Signature
from codeact_harness.common import as_json, decode_text, format_size, printable
from codeact_harness.errors import CodeActError, ConfigError
from codeact_harness.sandbox import Sandbox

_PIPED = "stdin holds the data that the user piped in."


class _Agent(CodeAct):
    """It gets a run's files out before the guest goes."""

    leftovers: Leftovers

    def _before_close(self, sandbox: Sandbox) -> None:
        self.leftovers.collect_files(sandbox)
        self.leftovers.offer_undo(sandbox)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.model or os.environ.get("CODEACT_MODEL", "").strip()):
        raise ConfigError(f"No model is set. Pass --model {EXAMPLE}, or set CODEACT_MODEL.")
    executor = options.executor_from(arguments)
    policy = options.policy_from(arguments)
    policy = host_tools.with_time_to_approve(policy, arguments)
    screen = Screen(sys.stderr, policy.write_paths, arguments.max_observation)
    model = as_model(arguments.model, stream=sys.stderr.isatty() and not arguments.json)
    budget = Budget(time=arguments.max_time, tokens=arguments.max_tokens, cost=arguments.max_cost)
    with contextlib.ExitStack() as servers:
        tools = host_tools.tools_from(arguments, executor, servers)
        terminal = Terminal(screen)
        tools = host_tools.gated(tools, arguments, terminal.approve)

        is_interactive = arguments.question is None and sys.stdin.isatty()
        given = {} if is_interactive else _inputs(arguments.question, policy.max_transfer, screen)
        leftovers = Leftovers(arguments.plots, screen, arguments.files)

        def on_event(event: Event) -> None:
            if not arguments.json:
                screen.show(event)
            leftovers.on_event(event)

        agent = _Agent(
            Signature(
                f"{', '.join(given) or 'question'} -> answer", _PIPED if "stdin" in given else ""
            ),
            tools,
            arguments.max_iters,
            lm=model,
            executor=executor,
            policy=policy,
            skills=arguments.skills,
            max_observation=arguments.max_observation,
            max_stubs=arguments.max_stubs,
            budget=budget,
            record=arguments.record,
            on_event=on_event,
        )
        agent.leftovers = leftovers
        chat = None
        if is_interactive or arguments.resume is not None:
            chat = servers.enter_context(agent.conversation(resume=arguments.resume))
            servers.callback(leftovers.offer_undo, chat.sandbox)
        _import_litellm_ahead()

        def ask(**inputs: Any) -> None:
            leftovers.plots = []
            leftovers.files = []
            try:
                prediction = (chat or agent)(**inputs)
            except CodeActError as error:
                if arguments.json:
                    print_json(
                        {"error": str(error), "history": _turns(error.history), **leftovers.fields}
                    )
                raise
            if chat:
                leftovers.collect_files(chat.sandbox)
            leftovers.save_answer(prediction.answer)
            if arguments.json:
                print_json({**_answer_fields(prediction), **leftovers.fields})
            elif not _is_on_screen(prediction):
                print(printable(prompts.as_text(prediction.answer)).removesuffix("\n"), flush=True)

        if chat and is_interactive:
            if not converse(chat, ask, screen, arguments.resume):
                leftovers.collect_files(chat.sandbox)
            return 0
        try:
            ask(**given)
        except NoAnswerError as error:
            screen.line(f"codeact: {error}")
            return 1
        return 0


def _import_litellm_ahead() -> None:
    """Looking for garbage among its objects, now and at exit, would take a third of a short run."""

    def collect_again(_: object) -> None:
        gc.freeze()
        gc.enable()

    if "litellm" not in sys.modules:
        gc.disable()
        litellm.begin_import().add_done_callback(collect_again)


def _inputs(question: str | None, limit: int, screen: Screen) -> dict[str, Any]:
    piped = _read_pipe(limit, screen)
    if question in (None, "-"):
        question = piped if isinstance(piped, str) else ""
        piped = ""
    if not question or not question.strip():
        raise ConfigError('There is no question. Give one: codeact run "What is 2**100?"')
    return {"question": question.strip(), **({"stdin": piped} if piped else {})}


def _read_pipe(limit: int, screen: Screen) -> str | bytes:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, ValueError):
        return ""
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return ""
    if not select.select([sys.stdin], [], [], 2)[0]:
        screen.line("codeact: waiting for standard input; if there is none, add </dev/null")
    data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        raise ConfigError(f"Standard input is over {format_size(limit)}. Use --read for it.")
    try:
        return decode_text(data)
    except ValueError:
        return data


def _is_on_screen(prediction: Prediction) -> bool:
    """An answer in prose has been shown as the model's reply."""
    is_prose = prediction.stop_reason == "final_answer" and not prediction.history[-1].code
    return is_prose and sys.stdout.isatty() and sys.stderr.isatty()


def _answer_fields(prediction: Prediction) -> dict[str, Any]:
    try:
        data = as_json(prediction.answer, prompts.as_text)
        answer = pydantic_core.to_json(data, inf_nan_mode="null")
    except ValueError:
        answer = json.dumps(prompts.as_text(prediction.answer)).encode()
    return {
        "answer": json.loads(answer),
        "stop_reason": prediction.stop_reason,
        "usage": dataclasses.asdict(prediction.usage),
        "history": _turns(prediction.history),
    }


def _turns(history: Any) -> list[dict[str, Any]]:
    parts = ("step", "thought", "code", "observation")
    return [{part: getattr(entry, part) for part in parts} for entry in history]
