"""Says which changes between two listings of the public API would break a caller.

A line is one of:
    name                    it exists
    name(parameters)        it can be called so
    name is a A, B          `except A` and `except B` catch it
    name = default          it has this default
    name takes a|b          it accepts these choices
"""

import ast
import re

_LINE = re.compile(r"(?P<name>.+?)(?:(?P<kind>\(| is a | = | takes )(?P<detail>.*))?")


def breaks(released, current):
    offered = dict(map(_parse, current))
    for (name, kind), before in map(_parse, released):
        if (name, kind) not in offered:
            yield f"{name} is gone"
        else:
            yield from (f"{name}: {why}" for why in _RULES[kind](before, offered[name, kind]))


def without_upgrade_step(broken, changelog):
    """The breaks whose name is not in the section "Upgrading" of the unreleased changes."""
    unreleased = changelog.partition("## Unreleased")[2].partition("\n## ")[0]
    steps = unreleased.partition("### Upgrading\n")[2].partition("\n### ")[0]

    def has_step(why):
        name = re.split(r": | is gone", why)[0].removeprefix("codeact.")
        return re.search(rf"{re.escape(name)}(?![\w-])", steps)

    return [why for why in broken if not has_step(why)]


def documented(lines, docs):
    """The lines, and the keywords in them, whose names the docs show as code."""
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", docs, re.DOTALL))
    words = {*re.findall(r"\w+", code), *re.findall(r"[\w-]+", code)}
    for line in lines:
        (name, kind), detail = _parse(line)
        last = re.split(r"[. ]", name)[-1]
        if last in words or last.startswith("__"):
            yield name + _with_keywords(detail, words) if kind == "(" else line


def _with_keywords(parameters, words):
    spec = _spec(parameters)
    pairs = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    kept = [(one, default) for one, default in pairs if one.arg in words or default is None]
    spec.kwonlyargs = [one for one, _ in kept]
    spec.kw_defaults = [default for _, default in kept]
    return f"({ast.unparse(spec)})"


def _spec(parameters):
    return ast.parse(f"def f({parameters.replace('<factory>', '...')}: pass").body[0].args


def _parse(line):
    parts = _LINE.fullmatch(line)
    return (parts["name"], parts["kind"]), parts["detail"]


def _call(before, after):
    (old_order, old), (new_order, new) = _parameters(before), _parameters(after)
    if new_order[: len(old_order)] != old_order:
        yield f"the positional arguments were {old_order}, and are {new_order}"
    elif "*" in old and new_order != old_order:
        yield "a new argument takes the place of the first of *args"
    for name, (default, by_keyword) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif by_keyword and not new[name][1]:
            yield f"{name} is no longer a keyword"
        elif default not in (None, new[name][0]):
            yield f"the default of {name} was {default}, and is {new[name][0]}"
    yield from (f"{name} is new and required" for name in new.keys() - old if not new[name][0])


def _parameters(text):
    """The positional names in order, and each parameter's default and whether it is a keyword."""
    spec = _spec(text)
    positional = spec.posonlyargs + spec.args
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    found = {
        one.arg: (default and ast.unparse(default), one not in spec.posonlyargs)
        for one, default in zip(positional + spec.kwonlyargs, defaults, strict=True)
    }
    found |= {star: ("()", False) for star, one in [("*", spec.vararg), ("**", spec.kwarg)] if one}
    return [one.arg for one in positional], found


def _no_fewer(separator):
    def rule(before, after):
        kept = after.split(separator)
        return [f"{one} is gone" for one in before.split(separator) if one not in kept]

    return rule


_RULES = {
    None: lambda before, after: [],
    "(": _call,
    " is a ": _no_fewer(", "),
    " takes ": _no_fewer("|"),
    " = ": lambda before, after: [f"the default was {before}, and is {after}"] * (before != after),
}
