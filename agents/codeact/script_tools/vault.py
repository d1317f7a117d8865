"""A folder that scripts can read, and that only a host tool can write."""

from __future__ import annotations

import os
import stat
import threading
from pathlib import Path

from codeact_harness.common import folder_below, format_size, parse_size, positive, replacing
from codeact_harness.errors import ConfigError
from codeact_harness.policy import is_plain, names_below, occupied
from codeact_harness.tools import Toolset, mark_tool

GUEST_PATH = "/data"


class Vault(Toolset):
    """A folder that script tools can read, and that a model can write to.

    Give it to a `ScriptTool`, which sees it at /data. Give it to an agent too, and the model gets
    the tool `vault_write`.

    Args:
        path: The folder on the host.
        max_size: How much it may hold.
    """

    name = "vault"

    def __init__(self, path: str | os.PathLike[str], *, max_size: int | str = "64m") -> None:
        self.path = Path(path).expanduser().resolve()
        self._max_size = positive("max_size", max_size, parse_size) or 0
        self._lock = threading.Lock()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"The vault {path} must be a folder: {error.strerror}.") from None

    @mark_tool
    def write(self, path: str, content: str | bytes) -> str:
        """Save a file in the vault, where script tools can read it. Returns its path there.

        Args:
            path: A name such as "notes/today.txt".
            content: All that the file is to hold.
        """
        data = content.encode() if isinstance(content, str) else content
        inside = path if path.startswith("/") else f"{GUEST_PATH}/{path.removeprefix('./')}"
        *folders, name = names = names_below(GUEST_PATH, inside)
        if not is_plain("/".join(names)):
            raise ValueError("that name is hidden, or git would obey it; choose a plain one")
        try:
            with self._lock:
                used = self._used(besides=self.path.joinpath(*names))
                if used + occupied(len(data)) > self._max_size:
                    raise ValueError(f"the vault is full: it holds {format_size(self._max_size)}")
                with (
                    folder_below(str(self.path), folders, create=True) as folder,
                    replacing(folder, name) as file,
                ):
                    file.write(data)
        except OSError as error:  # without the host's own path
            raise OSError(error.errno, error.strerror, inside) from None
        return inside

    def _used(self, besides: Path) -> int:
        """Each folder counts too, so that empty files cannot fill the disk."""
        others = [path.lstat() for path in self.path.rglob("*") if path != besides]
        return sum(occupied(one.st_size if stat.S_ISREG(one.st_mode) else 0) for one in others)
