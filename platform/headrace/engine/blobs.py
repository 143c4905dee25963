"""Encrypted, immutable files for what a source has to remember in bulk."""

import secrets
from collections.abc import Container

from headrace.contract import ReadAgain, fingerprint
from headrace.engine.job import Job


class BlobFolder:
    def __init__(self, job: Job, table: str) -> None:
        self._folder = job.folder / "blobs" / fingerprint(table)
        self._cipher = job.cipher

    def put(self, content: bytes) -> str:
        name = secrets.token_hex(12)
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(self._cipher.encrypt(content))
        return name

    def get(self, name: str) -> bytes:
        try:
            return self._cipher.decrypt((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError):
            raise ReadAgain("The record of what was read last time is gone.") from None

    def keep_only(self, names: Container[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in names:
                path.unlink(missing_ok=True)
