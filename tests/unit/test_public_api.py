"""Programs rely on all that `public_api.txt` lists. Add lines to it; never change or remove one.

`python -m tests.unit.test_public_api` prints the current list.
"""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

import pydantic

import codeact
from codeact import events, testing
from codeact.agent import Options
from codeact.cli.parser import make_parser
from codeact_harness.executors.base import Executor
from codeact_harness.tools.contract import Terms

PROTOCOLS = {"__call__", "__enter__", "__aenter__", "__getitem__", "__iter__", "__contains__"}
# What the harness asks of an executor. Users only construct one, and may build it.
BETWEEN_OURSELVES = set(vars(Executor)) - {"build"}


def call(function):
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<function (\w+) at 0x\w+>", r"\1", text)


def members(kind):
    for name, member in inspect.getmembers_static(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        is_hidden = name.startswith(("_", "model_config")) and name not in PROTOCOLS
        if is_hidden or not owner.__module__.startswith("codeact"):
            continue
        if not (issubclass(kind, Executor) and name in BETWEEN_OURSELVES):
            is_method = inspect.isroutine(getattr(kind, name)) and not hasattr(member, "attrname")
            yield f"{name}{call(getattr(kind, name))}" if is_method else name


def describe(name, thing):
    if not isinstance(thing, type):
        yield f"{name}{call(thing)}"
        return
    if issubclass(thing, Exception):
        yield f"{name} is a {', '.join(base.__name__ for base in thing.__bases__)}"
    elif issubclass(thing, pydantic.BaseModel):
        for field, info in thing.model_fields.items():
            default = (
                "" if info.is_required() else f" = {info.get_default(call_default_factory=True)}"
            )
            yield f"{name}.{field}{default}"
    else:
        yield f"{name}{call(thing)}"
    fields = (
        {one.name for one in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else ()
    )
    yield from (f"{name}.{member}" for member in members(thing) if member not in fields)


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
        elif action.dest != "help":
            choices = "|".join(action.choices or ())
            name = "/".join(action.option_strings) or action.dest
            yield f"{parser.prog} {name} {choices}".strip()


def surface():
    for module in (codeact, events, testing):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"**options: {name}" for name in Options.__annotations__)
    yield from (f"**terms: {name}" for name in Terms.__annotations__)
    yield from flags(make_parser())


def test_names_signatures_and_flags():
    assert list(surface()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*surface(), sep="\n")
