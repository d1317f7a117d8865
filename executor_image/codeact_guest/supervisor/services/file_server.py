"""Answers the host's requests about files, so that they need no healthy interpreter."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from codeact_guest.supervisor.steps.processes import Processes
from codeact_proto import plain_wire
from codeact_proto.v1.plain import GuestMessage, HostMessage

if TYPE_CHECKING:
    from codeact_guest.files.service import Files

REQUESTS = ("file_pieces", "end_upload", "get_file", "get_files", "list_files", "remove_files")
_UNCHANGED = plain_wire.serialize(GuestMessage(files_unchanged=True))


class FileServer:
    """One thread gives it requests. Another takes each reply, which is made as it is sent."""

    def __init__(
        self,
        processes: Processes,
        max_transfer: int,
        is_full: Callable[[], bool],
        in_use: Callable[[], set[int]],
    ) -> None:
        self._processes = processes
        self._max_transfer = max_transfer
        self._is_full = is_full
        self._in_use = in_use
        self.reply: Iterator[GuestMessage] | None = None

    def take(self, request: HostMessage) -> bool:
        """Return False for a request that only the worker can answer."""
        if request.get_file and request.get_file.is_answer:
            return False
        if request.file_pieces:
            self._files.add(request.file_pieces.pieces)
        else:
            self.reply = self._files.answer(request, self._max_transfer)
        return True

    def next_of_reply(self) -> bytes:
        assert self.reply
        message = next(self.reply)
        if message.done:
            self.reply = None
        return plain_wire.serialize(message)

    def for_result(self) -> bytes:
        """What to add to a step's result, so that the host need not ask."""
        has_been_used = "_files" in vars(self)
        return _UNCHANGED if has_been_used and self._files.are_unchanged() else b""

    @functools.cached_property
    def _files(self) -> "Files":
        from codeact_guest.files.service import Files
        from codeact_guest.supervisor.services.watcher import Watcher

        watcher = Watcher(self._processes.possible_writers)
        return Files(self._processes.journal, self._is_full, self._in_use, watcher)
