"""A matplotlib backend whose show() turns the open figures into artifacts."""

from matplotlib.backends.backend_agg import FigureCanvasAgg

from codeact_guest.kernel.display import display

FigureCanvas = FigureCanvasAgg


def show(*_: object, **__: object) -> None:
    display.show_figures()
