"""What a sandbox made beside its answer: its plots, and the files outside `--write`."""

import contextlib
import itertools
import mimetypes
import os
from collections.abc import Sequence
from pathlib import Path

from codeact.cli.display import Screen
from codeact.cli.undo import SHORT_ID
from codeact.events import Event, Observation
from codeact.prompting.previews import media
from codeact_harness.common import folder_below, media_html, replacing
from codeact_harness.errors import CodeActError, TransferError
from codeact_harness.file import File, from_image
from codeact_harness.policy import is_plain, names_below
from codeact_harness.results import Artifact, StepResult
from codeact_harness.sandbox import Sandbox, summary_of

_MAX_NAMED = 20
_MAX_SAVED = 100


class Leftovers:
    """Says each thing on the screen as it happens, and keeps it for `--json`."""

    def __init__(self, folder: str, screen: Screen, files_folder: str | None = None) -> None:
        """Without `files_folder`, the files are only named."""
        self.files: list[str] = []
        self._files_folder = Path(files_folder).expanduser() if files_folder else None
        self._versions: dict[str, object] = {}
        self.plots: list[str] = []
        self.dropped_files: list[str] = []
        self._folder = Path(folder).expanduser()
        self._screen = screen
        self._saved: set[int] = set()
        self._numbers = itertools.count(1)

    @property
    def fields(self) -> dict[str, Sequence[str]]:
        return {"plots": self.plots, "files": self.files, "dropped_files": self.dropped_files}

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
            if image.is_picture and hash(image) not in self._saved:
                self._save_plot(image)

    def _save_plot(self, image: Artifact) -> None:
        self._saved.add(hash(image))
        try:
            path = self._save(image, image.is_picture)
            self.plots.append(path)
            self._screen.line(f"saved {path}", "faint", "  ")
        except OSError as error:
            self._screen.line(
                f"codeact: a plot was not saved in {self._folder}: {error.strerror}. "
                "Choose another folder with --plots."
            )

    def collect_files(self, sandbox: Sandbox) -> None:
        """Save or name those that have appeared or changed since the last time."""
        with contextlib.suppress(CodeActError):  # then the guest is gone, and a note has said so
            found = sandbox.list_files()
            versions = {path: (one.size, int(one.modified * 1000)) for path, one in found.items()}
            paths = [path for path in found if versions[path] != self._versions.get(path)]
            self._versions = dict(versions)
            room = sandbox.policy.disk
            dropped = []
            for count, path in enumerate(sorted(paths, key=lambda path: path.count("/"))):
                room -= found[path].size
                may_save = count < _MAX_SAVED and room >= 0
                if not (may_save and self._save_file(sandbox, path, found[path].size)):
                    dropped.append(path)
            self._name_dropped(sorted(dropped))

    def offer_undo(self, sandbox: Sandbox) -> None:
        summary = summary_of(sandbox.id)
        if summary and (summary.changed or summary.deleted):
            self._screen.line(
                "codeact: files of yours were replaced or deleted. To take that back: "
                f"codeact undo {sandbox.id[:SHORT_ID]}"
            )

    def _name_dropped(self, paths: list[str]) -> None:
        self.dropped_files += paths
        if paths:
            more = f" and {len(paths) - _MAX_NAMED} more" if paths[_MAX_NAMED:] else ""
            self._screen.line(
                f"codeact: not saved: {', '.join(paths[:_MAX_NAMED])}{more}. To keep what is "
                "written to the working folder, pass --write .=FOLDER."
            )

    def _save_file(self, sandbox: Sandbox, path: str, size: int) -> bool:
        try:
            names = names_below(sandbox.policy.home, path)
        except ValueError:
            return False
        if not (self._files_folder and is_plain("/".join(names))):
            return False
        try:
            data = sandbox.get(path, max_size=max(size, 1))
            saved = _write_new(self._files_folder, names, data)
        except (OSError, TransferError) as error:
            self._screen.line(f"codeact: {path} could not be saved: {error}")
            return False
        self.files.append(saved)
        self._screen.line(f"saved {saved}", "faint", "  ")
        return True

    def _save(self, image: Artifact, is_real: bool) -> str:
        """It replaces no file. An SVG could run a script, so it goes into a page that cannot."""
        suffix = mimetypes.guess_extension(image.mime) if is_real else ".html"
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            path = self._folder / f"plot-{next(self._numbers)}{suffix}"
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                file.write(image.data if is_real else media_html(image.mime, image.data).encode())
                return str(path)


def _write_new(top: Path, names: Sequence[str], data: bytes) -> str:
    """It replaces no file, and follows no link below `top`."""
    top.mkdir(parents=True, exist_ok=True)
    wanted = Path(names[-1])
    numbered = (f"{wanted.stem}-{number}{wanted.suffix}" for number in itertools.count(2))
    with folder_below(os.path.realpath(top), names[:-1], create=True) as folder:
        taken = {name.lower() for name in os.listdir(folder)}
        free = (one for one in itertools.chain([wanted.name], numbered) if one.lower() not in taken)
        name = next(free)
        with replacing(folder, name) as file:
            file.write(data)
    return str(top.joinpath(*names[:-1], name))
