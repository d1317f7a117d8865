"""IPython's common magics. A cell's code calls `line`, `cell` and `Timer`."""

import contextlib
import functools
import importlib
import io
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from codeact_guest.kernel.notebook import cell as cells
from codeact_guest.kernel.notebook import shell
from codeact_guest.kernel.notebook.capture import Captured
from codeact_guest.kernel.notebook.display import display
from codeact_guest.kernel.notebook.timing import Timer, time_it
from codeact_proto.preview import preview

_PROGRAMS = ("ls", "ll", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
_INTERPRETERS = ("bash", "sh", "python", "python3", "perl")
_REDIRECTIONS = {"--out": contextlib.redirect_stdout, "--err": contextlib.redirect_stderr}
_UNLISTED = (
    "system",
    "sx",
    "set_env",
    "pinfo",
    "pinfo2",
    "config",
    "load_ext",
    "reload_ext",
    "autoreload",
)
_INSTEAD = {
    "conda": "Use %pip.",
    "pylab": "Import numpy and matplotlib.",
    "reset": "Use del.",
    "debug": "Nobody answers input().",
    "prun": "Use cProfile.",
}


class UsageError(Exception):
    __module__ = "builtins"


def line(name: str, arguments: str) -> Any:
    frame = sys._getframe(1)
    if name in _PROGRAMS:
        name, arguments = "system", f"{'ls -l' if name == 'll' else name} {arguments}"
    if name.removeprefix("%") in _CELL and name not in _LINE:
        raise UsageError(f"%%{name.lstrip('%')} must be the first line of its step, with two %.")
    if name not in _LINE:
        raise _unknown(f"%{name}")
    if name != "timeit":
        arguments = shell.expand(arguments, _names(frame))
    return _LINE[name](arguments, frame)


def cell(name: str, arguments: str, body: str) -> Any:
    if name not in _CELL:
        raise _unknown(f"%%{name}")
    frame = sys._getframe(1)
    arguments = arguments if name == "timeit" else shell.expand(arguments, _names(frame))
    return _CELL[name](arguments, body if body.endswith("\n") else body + "\n", frame)


def _unknown(magic: str) -> UsageError:
    known = [f"%%{name}" for name in _CELL] if "%%" in magic else [f"%{name}" for name in _LINE]
    known = [name for name in known if name.lstrip("%") not in _UNLISTED]
    instead = _INSTEAD.get(magic.lstrip("%")) or f"These work: {' '.join(known)}"
    return UsageError(f"The magic {magic} is not available here. {instead}")


def _names(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


def _system(command: str, frame: FrameType) -> None:
    if sys.platform == "emscripten" and re.match(r"(python3? -m )?pip3? install\b", command):
        _warn("Nothing can be installed in Pyodide, so this line was skipped.")
    else:
        frame.f_globals["_exit_code"] = shell.system(command)


def _pip(arguments: str, frame: FrameType) -> None:
    python = "python" if sys.platform == "emscripten" else shlex.quote(sys.executable)
    # So that a bound such as pandas>=2 is not taken for a redirection.
    arguments = re.sub(r"(?<!\S)[A-Za-z][\w.\[\]-]*[<>]=?\d\S*", r"'\g<0>'", arguments)
    _system(f"{python} -m pip {arguments}", frame)


def _cd(arguments: str, _: FrameType) -> None:
    words = shlex.split(arguments)
    path = " ".join(word for word in words if word != "-q") or "~"
    before = os.getcwd()
    os.chdir(os.environ.get("OLDPWD", before) if path == "-" else os.path.expanduser(path))
    os.environ.update(OLDPWD=before, PWD=os.getcwd())
    if "-q" not in words:
        print(os.getcwd())


def _env(arguments: str, _: FrameType) -> Any:
    name, *value = re.split(r"\s*=\s*|\s+", arguments, maxsplit=1)
    if value:
        os.environ[name] = value[0]
        return print(f"env: {name}={value[0]}")
    if name and name not in os.environ:
        raise UsageError(f"The environment has no {name}.")
    return os.environ[name] if name else dict(os.environ)


def _run(arguments: str, frame: FrameType) -> None:
    """The script's names end up in the step's. With -i it sees those too."""
    import runpy

    words = shlex.split(arguments)
    is_shared = words[:1] == ["-i"]
    if not words[is_shared:] or words[is_shared].startswith("-"):
        raise UsageError("Write %run [-i] script.py [arguments].")
    path, *rest = words[is_shared:]
    path = os.path.abspath(path if os.path.exists(path) or "." in path else f"{path}.py")
    argv = sys.argv
    sys.argv = [path, *rest]
    names = {}
    sys.path.insert(0, os.path.dirname(path))
    try:
        names = runpy.run_path(path, frame.f_globals if is_shared else None, "__main__")
    except SystemExit as end:
        if end.code:
            raise
    finally:
        sys.argv = argv
        sys.path.remove(os.path.dirname(path))
    frame.f_globals.update({name: names[name] for name in names if not name.startswith("__")})


def _who(_: str, frame: FrameType, *, with_values: bool = False) -> None:
    for name, value in sorted(frame.f_globals.items()):
        if not name.startswith("_") and name != "final_answer":
            text = "" if isinstance(value, ModuleType) else " ".join(preview(value, 60).split())
            print(name, *[type(value).__name__, text] * with_values)


def _help(name: str, frame: FrameType, *, with_source: bool = False) -> None:
    import inspect

    value = eval(name, _names(frame))
    with contextlib.suppress(TypeError, OSError):
        if with_source:
            return print(inspect.getsource(value))
    try:
        print(f"{name}{inspect.signature(value)}")
    except (TypeError, ValueError):
        print(f"{name}: {type(value).__name__}")
    return print(inspect.getdoc(value) or "It has no docstring.")


def _load_extension(name: str, _: FrameType) -> None:
    if name != "autoreload":
        raise UsageError(f"%load_ext cannot load {name}: this is not IPython.")


def _config(arguments: str, _: FrameType) -> None:
    if not arguments.startswith(("InlineBackend", "Completer", "IPCompleter")):
        _warn("%config has no effect here.")


def _in_place(body: str, frame: FrameType) -> Any:
    """Run a cell's body under its own line numbers."""
    source = "\n" * frame.f_lineno + body
    value, is_hidden = cells.run(source, frame.f_code.co_filename, frame.f_globals)
    return None if is_hidden else value


def _time(_: str, body: str, frame: FrameType) -> Any:
    with Timer():
        return _in_place(body, frame)


def _capture(arguments: str, body: str, frame: FrameType) -> None:
    words = arguments.split()
    captured = Captured()
    try:
        with captured._capturing(words):
            if (value := _in_place(body, frame)) is not None:
                display(value)
    finally:
        frame.f_globals.update({word: captured for word in words if word.isidentifier()})


def _script(program: str, arguments: str, body: str, frame: FrameType) -> None:
    words = iter(shlex.split(f"{program} {arguments}"))
    command = []
    must_succeed = True
    kept = {}
    with contextlib.ExitStack() as redirections:
        for word in words:
            if word == "--bg":
                raise UsageError("--bg is not available here. Put & after the command.")
            if word == "--no-raise-error":
                must_succeed = False
            elif word in _REDIRECTIONS:
                stream = kept[next(words, "_")] = io.StringIO()
                redirections.enter_context(_REDIRECTIONS[word](stream))
            else:
                command.append(word)
        status = shell.run(command, body)
    frame.f_globals.update({name: stream.getvalue() for name, stream in kept.items()})
    if status and must_succeed:
        raise subprocess.CalledProcessError(status, f"%%{command[0]}")


def _write_file(arguments: str, body: str, _: FrameType) -> None:
    words = shlex.split(arguments)
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError("Write %%writefile [-a] name.")
    path = os.path.expanduser(names[0])
    appends = names != words
    verb = "Appending to" if appends else "Overwriting"
    if not os.path.exists(path):
        verb = "Writing"
    with open(path, "a" if appends else "w", encoding="utf-8") as file:
        file.write(body)
    print(verb, path)
    importlib.invalidate_caches()


def _markup(mime: str, _: str, body: str, __: FrameType) -> None:
    display({mime: body}, raw=True)


_LINE: dict[str, Callable[[str, FrameType], Any]] = {
    "system": _system,
    "sx": lambda command, _: shell.lines(command),
    "pip": _pip,
    "cd": _cd,
    "pwd": lambda *_: os.getcwd(),
    "env": _env,
    "set_env": _env,
    "run": _run,
    "time": lambda *_: None,  # the parser has put its code in place
    "timeit": lambda arguments, frame: time_it(arguments, None, _names(frame)),
    "who": _who,
    "whos": functools.partial(_who, with_values=True),
    "pinfo": _help,
    "pinfo2": functools.partial(_help, with_source=True),
    "matplotlib": lambda *_: None,  # figures are always shown inline
    "config": _config,
    "load_ext": _load_extension,
    "reload_ext": _load_extension,
    "autoreload": lambda *_: _warn("%autoreload has no effect here. Use importlib.reload."),
}
_CELL: dict[str, Callable[[str, str, FrameType], Any]] = {
    "time": _time,
    "timeit": lambda arguments, body, frame: time_it(arguments, body, _names(frame)),
    "capture": _capture,
    "writefile": _write_file,
    "file": _write_file,
    "script": functools.partial(_script, ""),
    **{name: functools.partial(_script, name) for name in _INTERPRETERS},
    **{name: functools.partial(_markup, f"text/{name}") for name in ("html", "markdown", "latex")},
}
