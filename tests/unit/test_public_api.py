"""A program that follows a release's docs keeps working, unless the changelog says how to upgrade.

`public_api.txt` lists what the last release's docs show. At each release,
`python -m tests.unit.test_public_api` makes it anew.
"""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

import pydantic
import pytest

import codeact
from codeact import events, testing
from codeact.agents.base import Options
from codeact.cli.parser import make_parser
from codeact_harness.executors.base import Executor
from codeact_harness.session.source import GuestSource
from codeact_harness.tools.limits import Terms
from tests.support.compatibility import breaks, documented, without_upgrade_step

ROOT = Path(__file__).parents[2]
PIN = Path(__file__).with_name("public_api.txt")
PROTOCOLS = {"__call__", "__enter__", "__aenter__", "__getitem__", "__iter__", "__contains__"}
# What the harness asks of an executor or a pool. Users only construct one, and may build it.
BETWEEN_OURSELVES = {*vars(Executor), *vars(GuestSource)} - {"build", "policy"}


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
        if not (issubclass(kind, Executor | GuestSource) and name in BETWEEN_OURSELVES):
            is_method = inspect.isroutine(getattr(kind, name)) and not hasattr(member, "attrname")
            yield f"{name}{call(getattr(kind, name))}" if is_method else name


def describe(name, thing):
    if not isinstance(thing, type):
        yield f"{name}{call(thing)}"
        return
    if issubclass(thing, Exception):
        yield f"{name} is a {', '.join(base.__name__ for base in thing.__mro__[1:-2])}"
    elif issubclass(thing, pydantic.BaseModel):
        parameters = [
            field
            if info.is_required()
            else f"{field}={info.get_default(call_default_factory=True)!r}"
            for field, info in thing.model_fields.items()
        ]
        yield f"{name}(*, {', '.join(parameters)})"
    else:
        yield f"{name}{call(thing)}"
    fields = (
        {one.name for one in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else ()
    )
    yield from (f"{name}.{member}" for member in members(thing) if member not in fields)


def flags(parser):
    positional, required = [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)
        elif not action.option_strings:
            positional.append(action.dest + ("=None" if action.nargs in ("?", "*") else ""))
        elif action.dest != "help":
            required += [action.dest] * action.required
            for flag in action.option_strings:
                yield f"{parser.prog} {flag} = {action.default!r}"
                if action.choices:
                    yield f"{parser.prog} {flag} takes {'|'.join(action.choices)}"
    yield f"{parser.prog}({', '.join(positional + ['*'] * bool(required) + required)})"


def surface():
    for module in (codeact, events, testing):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"**options: {name}" for name in Options.__annotations__)
    yield from (f"**terms: {name}" for name in Terms.__annotations__)
    yield from flags(make_parser())


def test_nothing_that_was_released_is_broken():
    broken = breaks(PIN.read_text().splitlines(), surface())
    assert without_upgrade_step(broken, (ROOT / "CHANGELOG.md").read_text()) == []


@pytest.mark.parametrize(
    ("changelog", "is_excused"),
    [
        ("## Unreleased\n### Upgrading\n- Call `Pool.ready` in place of `Pool.wait`.", True),
        ("## Unreleased\n### Upgrading\n- Nothing.\n### Added\n- `Pool.wait`", False),
        ("## Unreleased\n### Upgrading\n- `Pool.waiting` is gone.", False),
        ("## Unreleased\n## 0.1.0\n### Upgrading\n- `Pool.wait` is new.", False),
    ],
)
def test_a_break_needs_its_upgrade_step(changelog, is_excused):
    assert (without_upgrade_step(["codeact.Pool.wait is gone"], changelog) == []) == is_excused


def test_only_what_the_docs_show_is_pinned():
    lines = ["m.C(a, *, shown=1, hidden=2)", "m.C.run()", "m.C.helper()", "x --y = 1", "x --z = 1"]
    docs = "`C(shown=1)` has `run`, which is a helper.\n```sh\nx --y\n```"
    assert list(documented(lines, docs)) == ["m.C(a, *, shown=1)", "m.C.run()", "x --y = 1"]


@pytest.mark.parametrize(
    ("released", "current"),
    [
        ("f(a)", "f(a)\ng(b)"),
        ("f(a, b=1)", "f(a, b=1, c=2)"),
        ("f(a, *, b=1)", "f(a, *, c=2, b=1)"),
        ("f(a, *, b=1)", "f(a, b=1)"),
        ("f(a, /)", "f(a)"),
        ("f(a)", "f(a=1, **more)"),
        ("f(*, a=<factory>)", "f(*, a=<factory>, b=())"),
        ("E is a A", "E is a B, A"),
        ("x --y takes a|b", "x --y takes a|c|b"),
    ],
)
def test_the_pin_accepts_additions(released, current):
    assert list(breaks([released], current.splitlines())) == []


@pytest.mark.parametrize(
    ("released", "current", "why"),
    [
        ("f(a)", "g(a)", "f is gone"),
        ("C.size", "C.size()", "C.size is gone"),
        ("f(a, *, b=1)", "f(a)", "b is gone"),
        ("f(*, b=1)", "f(*, c=1)", "b is gone"),
        ("f(**options)", "f()", "** is gone"),
        ("f(a, b)", "f(b, a)", "positional"),
        ("f(a, b=1)", "f(a, c=2, b=1)", "positional"),
        ("f(a, b=1)", "f(a, *, b=1)", "positional"),
        ("f(*args)", "f(a=1, *args)", "first of *args"),
        ("f(a)", "f(a, /)", "no longer a keyword"),
        ("f(a=1)", "f(a=2)", "default of a"),
        ("f(a=None)", "f(a)", "default of a"),
        ("f(a)", "f(a, *, b)", "b is new and required"),
        ("E is a A, B", "E is a A", "B is gone"),
        ("x --y = 10", "x --y = 20", "default was 10"),
        ("x --y takes a|b", "x --y takes a", "b is gone"),
    ],
)
def test_the_pin_rejects_breaks(released, current, why):
    assert why in " ".join(breaks([released], [current]))


def test_the_pin_sees_a_change_to_the_real_api(monkeypatch):
    monkeypatch.setattr(codeact.Sandbox, "get", lambda self, to, path: None)
    monkeypatch.delattr(codeact.Pool, "wait")
    broken = {why.split()[0] for why in breaks(PIN.read_text().splitlines(), surface())}
    assert broken == {"codeact.Sandbox.get:", "codeact.Pool.wait"}


if __name__ == "__main__":
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    shown = documented(surface(), "\n".join(page.read_text() for page in pages))
    PIN.write_text("".join(f"{line}\n" for line in shown))
