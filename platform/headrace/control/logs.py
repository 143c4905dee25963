"""The server's log: one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

_FACTS = ("connection", "sync", "table")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{fact: getattr(record, fact, None) for fact in _FACTS},
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({key: value for key, value in line.items() if value})


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("headrace").setLevel(logging.INFO)
    logging.getLogger("django.request").setLevel(logging.ERROR)  # a 404 may show a one-time link
