"""What a step displays, and where among its prints."""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from codeact_guest.kernel.notebook import forms
from codeact_proto import MAX_ARTIFACT_SIZE, MAX_ARTIFACTS, MAX_DISPLAYS
from codeact_proto.preview import preview
from codeact_proto.v1.plain import Artifact, Display, Screen

# The bytes that the step has written to stdout and to stderr, or None in a child process.
Position = tuple[int, int] | None


class _Item(NamedTuple):
    position: int
    text: str
    artifact: Artifact | None
    key: object


class Output(NamedTuple):
    """A display that was captured. It can be displayed again."""

    text: str
    artifact: Artifact | None


class Handle(NamedTuple):
    display_id: object

    def display(self, value: object, **options: Any) -> None:
        display(value, display_id=self.display_id, **options)

    def update(self, value: object, **options: Any) -> None:
        self.display(value, update=True, **options)


class Displayer:
    """Gathers one step's displays, within the limits on their number and size."""

    def __init__(self) -> None:
        self.text_limit = 0
        self.position: Callable[[], Position] = lambda: None
        self.last_figure: Any = None
        self._captured: list[Output] | None = None
        self._start()

    def _start(self) -> None:
        self._items: list[_Item] = []
        self._figures: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._dropped_artifacts = self._dropped_texts = 0
        self._cleared = 0, 0
        self._will_clear: Position = None

    def __call__(
        self,
        *values: Any,
        raw: bool = False,
        clear: bool = False,
        display_id: object = None,
        update: bool = False,
        **_: object,
    ) -> Handle | None:
        """Show each value in its richest form, or else print it."""
        key = os.urandom(8).hex() if display_id is True else display_id
        if clear:
            self.clear_output(wait=True)
        for value in values:
            if raw:
                artifact = forms.from_bundle(value)
                text = forms.read(artifact, self.text_limit) if artifact else None
                self._add(text or str(value.get("text/plain", "")), artifact, key, update)
            elif isinstance(value, Output):
                self._add(*value, key, update)
            elif artifact := self._artifact(value):
                text = forms.text_of(value, artifact, self.text_limit)
                text = preview(value, self.text_limit) if text is None else text
                self._add(text, artifact, key, update)
            elif key:
                self._add(preview(value, self.text_limit), None, key, update)
            elif self._captured is not None:
                self._add(str(value), None)
            else:
                print(value)
        return Handle(key) if key and not update else None

    def clear_output(self, wait: bool = False) -> None:
        """Hide all that the step has shown: at once, or when it next shows something."""
        if position := self.position():
            self._clear_if(position != self._will_clear)
            self._will_clear = position
            self._clear_if(not wait)

    def show_last_value(self, value: object) -> bool:
        """Return whether that takes the place of its repr."""
        if not (artifact := self._artifact(value)):
            return False
        text = forms.text_of(value, artifact, self.text_limit)
        self._add(text or "", artifact._replace(is_value=True))
        if forms.is_figure(value) and (pyplot := sys.modules.get("matplotlib.pyplot")):
            pyplot.close(value)
        return text is not None

    def show_figures(self, *_: object, **__: object) -> None:
        """And close them. One that the step has displayed comes again only if it has changed."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                if not forms.is_blank(figure):
                    self._clear_if(self._captured is None)
                    before = self._figures.get(figure)
                    artifact = self._artifact(figure)
                    if self._figures.pop(figure) != before:
                        self._add("", artifact)
                pyplot.close(figure)

    @contextlib.contextmanager
    def captured_in(self, outputs: list[Output]) -> Iterator[None]:
        before = self._captured
        self._captured = outputs
        try:
            yield
            self.show_figures()
        finally:
            self._captured = before

    def take(self, *, hides_value: bool) -> tuple[list[Artifact], int, Screen | None]:
        """Return the artifacts, how many more were dropped, and the screen if it is needed."""
        with contextlib.suppress(Exception):  # what a stopped step left half drawn
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")
        if self._will_clear:
            self._clear_if(self.position() != self._will_clear)
        artifacts = [item.artifact for item in self._items if item.artifact]
        displays = [
            Display(item.position, item.text, _is_image(item))
            for item in self._items
            if item.text or _is_image(item)
        ]
        screen = Screen(displays, *self._cleared, hides_value, self._dropped_texts)
        dropped = self._dropped_artifacts
        self._start()
        return artifacts, dropped, screen if any(screen) else None

    def _artifact(self, value: Any) -> Artifact | None:
        artifact = forms.richest(value)
        if forms.is_figure(value):
            self._clear_if(self._captured is None)  # now, since that forgets the figures
            self.last_figure = value
            self._figures[value] = hash(artifact)
        return artifact

    def _add(
        self, text: str, artifact: Artifact | None, key: object = None, update: bool = False
    ) -> None:
        if self._captured is not None:
            self._captured.append(Output(text, artifact))
            return
        if (position := self.position()) is None:
            print(text or "[an image, which a child process cannot show]")
            return
        self._clear_if(True)
        items = self._items
        at = next((at for at, item in enumerate(items) if update and item.key == key), len(items))
        place = items.pop(at).position if items[at:] else position[0]
        is_full = sum(bool(item.artifact) for item in items) >= MAX_ARTIFACTS
        if artifact and (is_full or len(artifact.data) > MAX_ARTIFACT_SIZE):
            artifact = None
            self._dropped_artifacts += 1
        if text or artifact:
            items.insert(at, _Item(place, text, artifact, key))
            self._trim()

    def _trim(self) -> None:
        """Give up texts from the middle, as a stream does."""
        items = self._items
        while len(items) > MAX_DISPLAYS or sum(len(item.text) for item in items) > self.text_limit:
            texts = [at for at, item in enumerate(items) if item.text]
            if len(texts) <= 2:
                break
            at = texts[len(texts) // 2]
            item = items[at]
            items[at : at + 1] = [item._replace(text="")] if item.artifact else []
            self._dropped_texts += 1

    def _clear_if(self, is_due: bool) -> None:
        if is_due and (position := self._will_clear):
            self._start()
            self._cleared = position


def _is_image(item: _Item) -> bool:
    return item.artifact is not None and item.artifact.mime.startswith("image/")


display = Displayer()
