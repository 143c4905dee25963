"""Encryption under rotatable keys: the first one encrypts, and any of them decrypts."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from headrace.contract import Misconfigured
from headrace.control.home import home

_FORMAT = b"\x01"
_NONCE_BYTES = 12
_SHORTEST_KEY = 16


class Keyring:
    def __init__(self, keys: Sequence[str]) -> None:
        if not keys or min(map(len, keys)) < _SHORTEST_KEY:
            raise Misconfigured(
                f"Every secret key must have at least {_SHORTEST_KEY} characters.",
                "Make one with: openssl rand -base64 32",
            )
        self.signing_key = hashlib.sha256(f"signing {keys[0]}".encode()).hexdigest()
        self._ciphers = [AESGCM(hashlib.sha256(key.encode()).digest()) for key in keys]

    @classmethod
    def load(cls, *, create: bool) -> "Keyring":
        """From the environment, or else from the home. `create` allows making the first key."""
        path = home() / "secret.keys"
        given = os.environ.get("HEADRACE_SECRET_KEYS")
        if not given and not path.exists():
            if not create:
                raise Misconfigured(
                    "The key to the stored secrets is missing.",
                    f"Put {path} back, or set HEADRACE_SECRET_KEYS.",
                )
            _write_first_key(path)
        return cls((given or path.read_text()).replace(",", " ").split())

    def encrypt(self, clear: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return _FORMAT + nonce + self._ciphers[0].encrypt(nonce, clear, _FORMAT)

    def decrypt(self, sealed: bytes) -> bytes:
        nonce, body = sealed[1 : 1 + _NONCE_BYTES], memoryview(sealed)[1 + _NONCE_BYTES :]
        for cipher in self._ciphers:
            with suppress(InvalidTag):
                return cipher.decrypt(nonce, body, sealed[:1])
        raise ValueError("none of the keys opens this")


def _write_first_key(path: Path) -> None:
    """Whole or not at all, for its owner alone, and never over a rival's."""
    with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        os.link(draft.name, path)
