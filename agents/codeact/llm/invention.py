"""Finds code that may rest on a result that the model made up.

A model sees no result before its reply has ended. So nothing here reads the prose for its meaning,
in any language: it asks only whether later code computes its values, or is handed them.
"""

import ast
import contextlib
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from codeact_proto.notebook_syntax import translate

_SOURCE = "<reply>"
_SHOWS = {"print", "pprint", "pp", "display", "info", "show", "help"}
# A block that ends in one of these has no value to show.
_CHANGES = {
    *("append", "extend", "insert", "remove", "sort", "reverse", "update", "add", "clear", "seed"),
    *("close", "write", "mkdir", "makedirs", "chdir", "figure", "savefig", "to_csv", "to_excel"),
}
_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Builtins that only restate their arguments. Any other name may stand for a real value.
_RESTATE = {"final_answer", "print", "int", "float", "str", "bool", "round", "abs", "Decimal"}
_NUMBER = re.compile(r"\d++(?>(?:[.,_]\d++)*)")
_STATED = re.compile(r"\A.*[:=>→\uff1a#]")
_WORD = re.compile(r"[A-Za-z]{2,}|[^\W\x00-\x7f]")

_MAX_CLAIMS = 20

warnings.filterwarnings("ignore", module=_SOURCE)  # the guest gives the code's own warnings


class Block(NamedTuple):
    lead: str
    """The prose between the last block and this one."""
    code: str


def trusted_blocks(blocks: Sequence[Block]) -> tuple[int, int | None]:
    """Return how many may run, and the first of those with a result that the model awaits."""
    flow, computes, shows = _Flow(), None, None
    for number, block in enumerate(blocks):
        statements = _parse(block.code)
        if computes is None:
            flow.learn(statements or ())
            if not statements or not all(isinstance(one, _IMPORTS) for one in statements):
                computes = number
        elif flow.rests_on_prose(block, statements):
            last = computes if shows is None else shows
            return last + 1, last
        if flow.show(statements) and shows is None and (statements or computes == number):
            shows = number
    return len(blocks), shows


def claimed_output(code: str) -> tuple[str, ...]:
    """What a comment, or a bare constant, gives as a print's result, and the answer repeats."""
    statements = _parse(code) or [] if "final_answer" in code else []
    shown = next((one for one in statements if any(map(_is_computed, _shown_by(one)))), None)
    if shown is None:
        return ()
    later = [one for one in statements if one.lineno > shown.lineno]
    bare = [one.value for one in later if isinstance(one, ast.Expr)]
    asides = _comments(code, shown.lineno)
    asides += [_text(one.value) for one in bare if isinstance(one, ast.Constant)]
    numbers = set(_numbers("\n".join(asides)))
    stated = {_STATED.sub("", one, count=1).strip(" \"'.").casefold() for one in asides} - {""}
    named = {
        getattr(one.targets[0], "id", ""): one.value for one in later if isinstance(one, ast.Assign)
    }
    given = [part for one in later for call in _answers(one) for part in _parts(call)]
    parts = {named.get(getattr(part, "id", "?"), part): None for part in given}
    claims: list[str] = []
    for text in (text for part in parts if not any(_names(part)) for text in _literals(part)):
        echoed = [one for one in _NUMBER.findall(text) if next(_numbers(one)) in numbers]
        claims += [text] if text.casefold() in stated else echoed
    return tuple(dict.fromkeys(claims))[:_MAX_CLAIMS]


def is_in_output(claim: str, output: str) -> bool:
    whole = rf"(?<![\w.-]){re.escape(claim.removesuffix('.0'))}(?!\w|\.0*+[1-9])"
    return bool(re.search(whole, output, re.IGNORECASE))


class _Flow:
    """What the blocks so far have shown and bound, and what the prose between them has said."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._written: set[str] = set()  # in code, before any result could be made up
        self._bound: set[str] = set()
        self._unread: set[str] = set()  # names of results that no code has used
        self._builds_on_code = self._has_echoed = False
        self._constants: dict[str, bool] = {}  # and whether the prose said them first
        self._unused: set[str] | None = None  # names that were shown, and not used since
        self._is_handed_values = False

    def learn(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._written.update(*map(_tokens, _literals(statement)))
            self._bound.update(_stored(statement), [getattr(statement, "name", "")])
            self._follow(statement)

    def _follow(self, statement: ast.stmt) -> None:
        self._unread.difference_update(n for n in _names(statement) if n not in self._constants)
        if isinstance(statement, ast.Assign | ast.AnnAssign) and any(_names(statement)):
            self._unread.update(name for name in _stored(statement) if name[0] != "_")

    def show(self, statements: Sequence[ast.stmt] | None) -> bool:
        """Return whether a block gives a result that one could wait for."""
        shown = [part for one in statements or () for part in _shown_by(one)]
        if statements and isinstance(last := statements[-1], ast.Expr) and not _shown_by(last):
            shown += [] if _only_changes(last.value) else [last.value]
        shown = [part for part in shown if _is_computed(part) and not any(_answers(part))]
        if statements is not None and not shown:
            return False
        names = [set(_names(part)) for part in shown]
        self._unused = self._unused or set()
        self._unused.update(*names)
        self._is_handed_values |= not (names and all(names))  # no later code can have that result
        return True

    def rests_on_prose(self, block: Block, statements: Sequence[ast.stmt] | None) -> bool:
        # What is not Python may be a made-up result in a Python fence.
        asides = [block.code] if statements is None else _comments(block.code)
        self._said.update(_tokens("\n".join([block.lead, *asides])))
        if statements is None:
            return "final_answer" in block.code
        return any(map(self._rests_on_prose, statements))

    def _rests_on_prose(self, statement: ast.stmt) -> bool:
        self._builds_on_code |= not self._bound.isdisjoint(_names(statement))
        only_shows = isinstance(statement, ast.Expr) and _shown_by(statement)
        if _answers(statement) or not only_shows:
            self._has_echoed |= self._echoes(statement)
            self._follow(statement)
            if self._unused is not None:
                self._unused.difference_update(_names(statement))
                self._is_handed_values |= _has_choices(statement)
                if self._echoes(statement, _numbers):  # a word may be just a column's name
                    return True
        for call in _answers(statement):
            if self._has_echoed and self._unread:  # the prose's value, in place of the real one
                return True
            given = [part for part in _parts(call) if self._is_constant(part)]
            if self._unused or self._is_handed_values or len(given) == len(list(_parts(call))):
                return True
            if any(map(self._echoes, given if self._builds_on_code else [call])):
                return True
        self._bind(statement)
        return False

    def _bind(self, statement: ast.stmt) -> None:
        value = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
        parts = list(_parts(value)) if value else []
        given = [part for part in parts if self._is_constant(part)]
        is_said = any(map(self._echoes, given))
        for name in _stored(statement):
            if is_said or (parts and len(given) == len(parts)):
                self._constants[name] = is_said
            else:
                self._constants.pop(name, None)

    def _is_constant(self, node: ast.expr) -> bool:
        return all(name in self._constants for name in _names(node))

    def _echoes(self, node: ast.AST, split: Callable[[str], Iterator[str]] | None = None) -> bool:
        tokens = (token for text in _literals(node) for token in (split or _tokens)(text))
        return any(token in self._said and token not in self._written for token in tokens) or any(
            map(self._constants.get, _names(node))
        )


def _parse(code: str) -> list[ast.stmt] | None:
    for with_magics in (False, True):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.parse(translate(code)[0] if with_magics else code, _SOURCE).body
    return None


def _calls(node: ast.AST, names: Container[str]) -> list[ast.Call]:
    """The outermost calls of functions or methods with these names."""
    found, waiting = [], [node]
    while waiting:
        if isinstance(node := waiting.pop(), ast.Call) and _callee(node) in names:
            found.append(node)
        else:
            waiting += ast.iter_child_nodes(node)
    return found


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _answers(node: ast.AST) -> list[ast.Call]:
    return _calls(node, {"final_answer"})


def _shown_by(statement: ast.stmt) -> list[ast.expr]:
    calls = () if isinstance(statement, _DEFINITIONS) else _calls(statement, _SHOWS)
    return [part for call in calls for part in call.args or [call]]


def _only_changes(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and (
        _callee(node) in _CHANGES or any(keyword.arg == "inplace" for keyword in node.keywords)
    )


def _is_computed(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant)


def _names(node: ast.AST) -> Iterator[str]:
    names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
    return (one.id for one in names if isinstance(one.ctx, ast.Load) and one.id not in _RESTATE)


def _stored(node: ast.AST) -> Iterator[str]:
    names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
    return (one.id for one in names if isinstance(one.ctx, ast.Store))


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """The separate values in a call's arguments, in a display or in an f-string."""
    waiting = [node]
    while waiting:
        match node := waiting.pop():
            case ast.Call(func=ast.Name(id="final_answer" | "dict")):
                waiting += [*node.args, *(keyword.value for keyword in node.keywords)]
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                waiting += items
            case ast.Dict(values=items):
                waiting += items
            case ast.JoinedStr(values=items):  # its words are bound to be those of the prose
                waiting += (one for one in items if not _is_only_words(one))
            case _:
                yield node


def _is_only_words(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and not _NUMBER.search(str(node.value))


def _has_choices(statement: ast.stmt) -> bool:
    """Whether it has a literal, other than a number in arithmetic: a key, an index or a verdict."""
    nodes = list(ast.walk(statement))
    sums = (node for node in nodes if isinstance(node, ast.BinOp))
    operands = {side for node in sums for side in (node.left, node.right)}
    return any(
        isinstance(node, ast.Constant) and (node not in operands or isinstance(node.value, str))
        for node in nodes
    )


def _literals(node: ast.AST) -> Iterator[str]:
    return (_text(one.value) for one in ast.walk(node) if isinstance(one, ast.Constant))


def _text(value: object) -> str:
    return "" if isinstance(value, int) and value.bit_length() > 10_000 else str(value)


def _tokens(text: str) -> Iterator[str]:
    yield from _numbers(text)
    yield from _WORD.findall(text.casefold())


def _numbers(text: str) -> Iterator[str]:
    """In any script's digits: whole, without its separators, and then each group of digits."""
    for number in _NUMBER.findall(text):
        pieces = ["".join(str(int(digit)) for digit in one) for one in re.split("[.,_]", number)]
        yield "".join(pieces).strip("0")
        yield from filter(None, (piece.strip("0") for piece in pieces))


def _comments(code: str, first_line: int = 1) -> list[str]:
    comments = []
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO(code).readline) if "#" in code else ():
            if token.type == tokenize.COMMENT and token.start[0] >= first_line:
                comments.append(token.string)
    return comments
