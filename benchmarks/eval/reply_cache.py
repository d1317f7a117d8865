"""Replies by request, so that a round which was stopped, or changed in part, pays only for news."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


class ReplyCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def reply(self, request: Any, ask: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The stored reply to `request`. If there is none, `ask` gives it."""
        key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        path = self._folder / f"{key}.json"
        if not path.exists():
            reply = ask()
            with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as partial:
                json.dump(reply, partial)
            Path(partial.name).replace(path)
        return json.loads(path.read_text())
