"""Fits libraries to a step as they are imported: what they show becomes a display."""

import contextlib
import functools
import os
import sys
import weakref
from _thread import get_ident
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from codeact_guest.kernel import awaiting
from codeact_guest.kernel.notebook import forms
from codeact_guest.kernel.notebook.display import display
from codeact_guest.kernel.settings import seeds
from codeact_guest.kernel.settings.baseline import baseline

Adapter = Callable[[Any], object]

# Wide enough for any table that a model could read. Its observation has a limit of its own.
_WIDE = 1000
# A fork of a warm parent has some already.
_adapted: set[str] = set()


class ImportHook:
    """Adapts a module once it has run, and notes how it then stands.

    It changes nothing for subprocesses.
    """

    def __init__(self) -> None:
        self._adapters = {**_ADAPTERS, **_TABLES}
        self._keeps_baseline = True
        self._importing_threads: set[int] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._adapters.keys() & sys.modules.keys() - _adapted:
            _adapt(name, self._adapters[name], sys.modules[name])
        baseline.note_new_modules()

    def keep_table_defaults(self) -> None:
        self._adapters = _ADAPTERS

    def serve_script(self) -> None:
        """A script prints what it would under `python`, and no snapshot follows it."""
        self.keep_table_defaults()
        self._keeps_baseline = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        is_outermost = self._keeps_baseline and get_ident() not in self._importing_threads
        if not (is_outermost or name in self._adapters):
            return None
        finders = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        elif name == "IPython" and _is_imported_by_step():
            from codeact_guest.kernel.notebook import ipython

            return ipython.spec()
        return spec

    @contextlib.contextmanager
    def importing(self, module: Any) -> Iterator[None]:
        name = module.__spec__.name
        is_outermost = self._keeps_baseline and get_ident() not in self._importing_threads
        imported = ""
        if is_outermost:
            baseline.before_import(name)
            self._importing_threads.add(get_ident())
        try:
            yield
            if name in self._adapters:
                _adapt(name, self._adapters[name], module)
            imported = name
        finally:
            if is_outermost:
                self._importing_threads.discard(get_ident())
                baseline.after_import(imported)


class _Loader:
    """It passes for the real one, also with code that calls `find_spec` itself."""

    def __init__(self, loader: Any, hook: ImportHook) -> None:
        self._loader = loader
        self._hook = hook

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._loader.__reduce_ex__(protocol)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        with self._hook.importing(module):
            self._loader.exec_module(module)

    # Python passes over frames from such a file when it says who has caused a warning.
    exec_module.__code__ = exec_module.__code__.replace(
        co_filename="<frozen importlib._bootstrap_external>"
    )


def _adapt(name: str, adapter: Adapter, module: Any) -> None:
    with contextlib.suppress(AttributeError, KeyError, TypeError):  # A version that differs.
        adapter(module)
    _adapted.add(name)


def _is_imported_by_step() -> bool:
    """A library that looks for IPython must not find a stand-in."""
    frame: Any = sys._getframe(2)
    while "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_globals is vars(sys.modules["__main__"])


def _show(value: object, *_: object, **__: object) -> None:
    display(value)


def _pandas(pandas: Any) -> None:
    for option in ("max_columns", "width", "max_colwidth", "max_info_columns"):
        pandas.set_option(f"display.{option}", _WIDE)


def _polars(polars: Any) -> None:
    polars.Config(tbl_cols=_WIDE, tbl_width_chars=65_535, fmt_str_lengths=_WIDE)


def _pyplot(pyplot: Any) -> None:
    current = pyplot.gcf
    save = pyplot.Figure.savefig
    unasked_for: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.wraps(current)
    def gcf() -> Any:
        if not pyplot.get_fignums():
            unasked_for.add(current())
        return current()

    @functools.wraps(save)
    def savefig(figure: Any, *args: Any, **kwargs: Any) -> Any:
        """Showing a figure closes it, and pyplot would then save a new, white one."""
        if display.last_figure and figure in unasked_for and forms.is_blank(figure):
            print("No figure is open, so savefig saved the one last shown.", file=sys.stderr)
            figure = display.last_figure
        elif forms.is_empty(figure):
            print(f"savefig saved an empty figure. {forms.WHY_EMPTY}.", file=sys.stderr)
        return save(figure, *args, **kwargs)

    def show(*_: object, **__: object) -> None:
        display.show_figures()

    pyplot.gcf = gcf
    pyplot.show = show
    pyplot.Figure.savefig = savefig
    pyplot.Figure.show = _show


def _fonts(text: Any) -> None:
    from codeact_guest.kernel.notebook import fonts

    fonts.add_fall_backs(text)


def _plotly(renderers: Any) -> None:
    def show(figure: Any, *_: object, **__: object) -> None:
        from plotly.graph_objects import Figure

        display(Figure(figure) if isinstance(figure, dict) else figure)

    renderers.show = show


def _ipython(functions: ModuleType) -> None:
    from codeact_guest.kernel.notebook import ipython

    vars(functions).update(ipython.FUNCTIONS)
    if pretty := getattr(functions, "Pretty", None):  # only IPython's own printer reads it
        pretty.__repr__ = lambda shown: str(shown.data)


def _tqdm(notebook: Any) -> None:
    """Its widgets need a browser."""
    text = sys.modules["tqdm.std"]
    notebook.tqdm = notebook.tqdm_notebook = text.tqdm
    notebook.trange = notebook.tnrange = text.trange


def _webbrowser(webbrowser: Any) -> None:
    """bokeh and others show a page by writing it and opening that."""

    def open_page(url: str, *_: object, **__: object) -> bool:
        from urllib.parse import unquote

        path = unquote(url.removeprefix("file://"))
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as page:
            display({"text/html": page.read()}, raw=True)
        return True

    webbrowser.open = open_page


def _aiohttp(client: Any) -> None:
    """Unlike other clients, it ignores the proxy variables unless it is told."""
    client.ClientSession.__init__.__kwdefaults__["trust_env"] = True


_TABLES: dict[str, Adapter] = {"pandas": _pandas, "polars": _polars}
_ADAPTERS: dict[str, Adapter] = {
    "asyncio": awaiting.allow_nesting,
    "random": seeds.watch_python,
    "numpy.random.bit_generator": seeds.watch_numpy,
    "IPython": lambda _: None,
    "IPython.core.display_functions": _ipython,
    "IPython.core.display": _ipython,  # where older notebooks find them
    "matplotlib.pyplot": _pyplot,
    "matplotlib.text": _fonts,
    "PIL.Image": lambda module: setattr(module.Image, "show", _show),
    "plotly.io._renderers": _plotly,
    "altair": lambda altair: setattr(altair.TopLevelMixin, "show", _show),
    "tqdm.notebook": _tqdm,
    "webbrowser": _webbrowser,
    "aiohttp.client": _aiohttp,
}
