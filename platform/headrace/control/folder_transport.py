"""Kombu's folder broker, made safe: its own lets a worker read a half-written message, and die."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):  # type: ignore[misc]
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4()}")
        draft.write_text(dumps(payload))
        draft.rename(f"{draft}.{queue}.msg")

    def _size(self, queue: str) -> int:
        return 0  # nothing uses it, and counting would list the folder for every message sent

    def _queue_bind(self, *binding: Any) -> None:
        """Messages go straight to their queue, and the file of bindings has the same flaw."""

    def get_table(self, exchange: str) -> list[tuple[str, str, str]]:
        return [(exchange, "", exchange)]


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        """A worker sees that it was told to stop only when this returns."""
        super().drain_events(connection, timeout=0.2 if timeout is None else min(timeout, 0.2))
