"""The server's log: one line of JSON for each event. It never has a header, a path or a body."""

import json
import logging
import logging.handlers
import queue
from datetime import UTC, datetime

_log = logging.getLogger("codeact.server")
_MOST_WAITING = 10_000


def log(event: str, level: int = logging.INFO, /, **fields: object) -> None:
    _log.log(level, event, extra={"fields": fields})


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _NeverBlocking(logging.handlers.QueueHandler):
    """A stderr that nobody reads must not stop the sandboxes, nor fill the memory."""

    def __init__(self) -> None:
        self.lines: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        super().__init__(self.lines)
        self._dropped = 0

    def enqueue(self, record: logging.LogRecord) -> None:
        if self.lines.qsize() >= _MOST_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            notice = _log.makeRecord(_log.name, logging.WARNING, "", 0, "lines dropped", (), None)
            notice.fields = {"count": self._dropped}
            self.lines.put(self.prepare(notice))
            self._dropped = 0
        self.lines.put(record)


def start_logging(*, verbose: bool) -> logging.handlers.QueueListener:
    """Send this process's logs to stderr. Stop the result to have the last lines written."""
    handler = _NeverBlocking()
    handler.setFormatter(_AsJson())
    logging.getLogger().addHandler(handler)
    logging.getLogger("codeact").handlers.clear()
    logging.getLogger("codeact").setLevel(logging.DEBUG if verbose else logging.WARNING)
    logging.getLogger("codeact.audit").setLevel(logging.WARNING)
    # Below that, it logs paths and headers, and any stranger can make it warn.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    _log.setLevel(logging.INFO)
    writer = logging.handlers.QueueListener(handler.lines, logging.StreamHandler())
    writer.start()
    return writer
