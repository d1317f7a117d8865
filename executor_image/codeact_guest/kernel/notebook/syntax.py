"""Parses a cell, which may have magics. Errors show its lines as they were written."""

import ast
import linecache
from typing import Any

from codeact_proto.notebook_syntax import HELPER, translate

FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def parse(source: str, name: str) -> ast.Module:
    """Valid Python is taken as it is."""
    try:
        return parse_python(source, name)
    except SyntaxError:
        python, replaced = translate(source)
        if not replaced:
            raise
    return _parse_translated(python, name, set(replaced))


def parse_python(source: str, name: str) -> ast.Module:
    module = compile(source, name, "exec", FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(module, ast.Module)
    return module


def _parse_translated(python: str, name: str, replaced: set[int]) -> ast.Module:
    """`replaced` has the numbers of the lines that were magics."""
    try:
        module = parse_python(python, name)
    except SyntaxError as error:
        if error.lineno in replaced:
            _point_at_line(error, name, error.lineno)
        raise
    _Magics(name, replaced).visit(module)
    return module


class _Magics(ast.NodeTransformer):
    """What `%time` measures is put in its place, so that it has the scope and can await."""

    def __init__(self, name: str, lines: set[int]) -> None:
        self._name = name
        self._lines = lines

    def visit(self, node: ast.AST) -> Any:
        if not (isinstance(node, ast.Expr | ast.Assign) and node.lineno in self._lines):
            return self.generic_visit(node)
        number = node.lineno
        made = self._timed(node) or node
        width = len(linecache.getline(self._name, number).rstrip().encode(errors="replace"))
        for part in ast.walk(made):  # no caret is drawn under a whole line
            vars(part).update(lineno=number, end_lineno=number, col_offset=0, end_col_offset=width)
        return made

    def _timed(self, node: ast.Expr | ast.Assign) -> ast.stmt | None:
        match node.value:
            case ast.Call(args=[ast.Constant("time"), ast.Constant(str(code))]):
                try:
                    body = parse(code, self._name).body
                except SyntaxError as error:
                    _point_at_line(error, self._name, node.lineno)
                    raise
            case _:
                return None
        timer = ast.parse(f"{HELPER}.Timer()", mode="eval").body
        match body:
            case [ast.Expr(value)] if isinstance(node, ast.Assign) or not code.endswith(";"):
                node.value = ast.Call(ast.Attribute(timer, "stop", ast.Load()), [value], [])
                return node
        return ast.With([ast.withitem(timer)], body or [ast.Pass()])


def _point_at_line(error: SyntaxError, name: str, number: int) -> None:
    error.lineno = error.end_lineno = number
    error.text = linecache.getline(name, number)
    error.offset = None
    error.end_offset = None
