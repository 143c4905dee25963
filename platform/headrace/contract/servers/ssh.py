"""Logging in to an SSH host, whose key is pinned on first use."""

import io
import logging
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key
from pydantic import SecretStr

from headrace.contract.errors import FixSettings, TryAgain
from headrace.contract.servers.network import resolve

if TYPE_CHECKING:
    import paramiko

SECONDS = 15
FINGERPRINT = r"^(SHA256:[A-Za-z0-9+/]{43})?$"
_OPENSSH = (
    serialization.Encoding.PEM,
    serialization.PrivateFormat.OpenSSH,
    serialization.NoEncryption(),
)

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # it logs what it also raises


class KnownHosts(Protocol):
    def setdefault(self, address: str, fingerprint: str, /) -> str: ...


known_hosts: KnownHosts = dict[str, str]()
"""The key that each SSH host showed first. Headrace keeps them in its control database."""


class Login(NamedTuple):
    host: str
    port: int
    user: str
    password: SecretStr
    """Or the passphrase of the private key."""
    private_key: SecretStr
    host_key: str


class Names(NamedTuple):
    """Of the settings, for the cures."""

    host: str
    user: str
    host_key: str


def log_in(login: Login, names: Names) -> "paramiko.Transport":
    import paramiko

    where = f"{login.host}:{login.port}"
    password, transport = login.password.get_secret_value(), None
    try:
        transport = paramiko.Transport(_socket(login, names))
        transport.start_client(timeout=SECONDS)
        shown = transport.get_remote_server_key().fingerprint
        if shown != (expected := login.host_key or known_hosts.setdefault(where, shown)):
            raise FixSettings(
                f"The SSH host {where} showed the key {shown}, and not {expected}.",
                "Someone may be listening in. If its key was replaced on purpose, set "
                f"`{names.host_key}` to the new one.",
            )
        if key := login.private_key.get_secret_value():
            transport.auth_publickey(login.user, private_key(key, password))
        else:
            transport.auth_password(login.user, password)
        transport.set_keepalive(30)
    except paramiko.AuthenticationException:
        raise FixSettings(
            f"The SSH host {where} refused user `{login.user}`.",
            f"Check the user's name in `{names.user}`, and the password, or that the host has "
            "the public key.",
        ) from None
    except (OSError, EOFError, paramiko.SSHException) as error:
        raise TryAgain(
            f"Could not connect to the SSH host {where}.",
            f"Check `{names.host}` and its port, and that the host is up and reachable from here.",
            detail=str(error),
        ) from None
    finally:
        if transport and not transport.is_authenticated():
            transport.close()
    return transport


def new_private_key() -> str:
    return Ed25519PrivateKey.generate().private_bytes(*_OPENSSH).decode()


def public_key(private: str | None, passphrase: str | None) -> str:
    """For a guide, and so from whatever was typed."""
    if private:
        with suppress(ValueError):
            key = private_key(private, passphrase or "")
            return f"{key.get_name()} {key.get_base64()}"
    return "THE-PUBLIC-KEY"


def private_key(text: str, passphrase: str, its_setting: str = "") -> "paramiko.PKey":
    import paramiko

    given, secret = text.strip().encode() + b"\n", passphrase.encode() or None
    load = load_ssh_private_key if b"OPENSSH" in given else load_pem_private_key
    try:
        key = load(given, secret)
        plain = io.StringIO(key.private_bytes(*_OPENSSH).decode())
        if isinstance(key, Ed25519PrivateKey):
            return paramiko.Ed25519Key.from_private_key(plain)
        if isinstance(key, EllipticCurvePrivateKey):
            return paramiko.ECDSAKey.from_private_key(plain)
        return paramiko.RSAKey.from_private_key(plain)
    except (ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException):
        raise ValueError(
            f"This is not a private key, or `{its_setting}` is not its passphrase"
        ) from None


def _socket(login: Login, names: Names) -> socket.socket:
    *others, last = ((str(each), login.port) for each in resolve(login.host, names.host))
    for address in others:
        with suppress(OSError):
            return socket.create_connection(address, SECONDS)
    return socket.create_connection(last, SECONDS)
