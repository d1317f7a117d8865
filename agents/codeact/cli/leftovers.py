"""What a sandbox made beside its answer: plots are saved, and dropped files are named."""

import contextlib
import itertools
import mimetypes
from collections.abc import Sequence
from pathlib import Path

from codeact.cli.display import Screen
from codeact.events import Event, Observation
from codeact.llm.previews import media
from codeact_harness.common import media_html
from codeact_harness.errors import CodeActError
from codeact_harness.file import File, from_image
from codeact_harness.results import Artifact, StepResult
from codeact_harness.sandbox import Sandbox

_MAX_NAMED = 20


class Leftovers:
    """Says each thing on the screen as it happens, and keeps it for `--json`."""

    def __init__(self, folder: str, screen: Screen) -> None:
        self.plots: list[str] = []
        self.dropped_files: list[str] = []
        self._folder, self._screen = Path(folder).expanduser(), screen
        self._saved: set[int] = set()
        self._numbers = itertools.count(1)

    @property
    def fields(self) -> dict[str, Sequence[str]]:
        return {"plots": self.plots, "dropped_files": self.dropped_files}

    def on_event(self, event: Event) -> None:
        if isinstance(event, Observation) and event.entry.result:
            self.save_plots(event.entry.result)

    def save_plots(self, result: StepResult) -> None:
        for image in result.artifacts:
            if image.mime.startswith("image/"):
                self._save_plot(image)

    def save_answer(self, answer: object) -> None:
        """A figure that is an answer has usually been shown too."""
        for one in media(answer):
            file = one if isinstance(one, File) else from_image(one)
            image = Artifact(file.mime, file.data)
            if image._is_picture and hash(image) not in self._saved:
                self._save_plot(image)

    def _save_plot(self, image: Artifact) -> None:
        self._saved.add(hash(image))
        try:
            self.plots.append(path := self._save(image, image._is_picture))
            self._screen.line(f"saved {path}", "faint", "  ")
        except OSError as error:
            self._screen.line(
                f"codeact: a plot was not saved in {self._folder}: {error.strerror}. "
                "Choose another folder with --plots."
            )

    def name_dropped_files(self, sandbox: Sandbox) -> None:
        with contextlib.suppress(CodeActError):  # then the guest is gone, and a note has said so
            self.dropped_files += (paths := sandbox._scratch_files())
            if paths:
                more = f" and {len(paths) - _MAX_NAMED} more" if paths[_MAX_NAMED:] else ""
                self._screen.line(
                    f"codeact: not saved: {', '.join(paths[:_MAX_NAMED])}{more}. To keep files, "
                    "grant a folder for them with --write."
                )

    def _save(self, image: Artifact, is_real: bool) -> str:
        """It replaces no file. An SVG could run a script, so it goes into a page that cannot."""
        suffix = mimetypes.guess_extension(image.mime) if is_real else ".html"
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            path = self._folder / f"plot-{next(self._numbers)}{suffix}"
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                file.write(image.data if is_real else media_html(image.mime, image.data).encode())
                return str(path)
