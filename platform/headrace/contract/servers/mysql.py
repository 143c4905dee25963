"""Reaching a MySQL or MariaDB server: host, login, TLS, and what its errors mean."""

import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

import certifi
import pymysql
from pydantic import Field
from pymysql.connections import Connection, MySQLResult

from headrace.contract.errors import FixData, FixSettings, HeadraceError, TryAgain
from headrace.contract.servers.database import DatabaseServer, Endpoint, Tls, tls_versions

# Statements mean the same, and values are spelled the same, whatever the server's defaults.
SESSION = """SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
    sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0,
    sql_auto_is_null = 0, completion_type = 'NO_CHAIN', lc_messages = 'en_US',
    lock_wait_timeout = 60, net_read_timeout = 600, net_write_timeout = 3600,
    wait_timeout = 28800"""

_MODES: dict[str, Tls] = {
    "required": "verify",
    "verify_identity": "verify",
    "verify_ca": "pin",
    "disabled": "off",
    "preferred": "auto",
}
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_IN_MILLISECONDS = {"connecttimeout": "connect_timeout", "sockettimeout": "read_timeout"}
_SETTLED = {
    **dict.fromkeys(("usessl", "requiressl", "sslmode", "ssl-mode", "ssl"), "Set `tls` instead"),
    "verifyservercertificate": "Set `tls` and `tls_ca` instead",
    **dict.fromkeys(("servertimezone", "connectiontimezone"), "Timestamps are read in UTC"),
    **dict.fromkeys(("charset", "characterencoding", "useunicode"), "Text travels as utf8mb4"),
    **dict.fromkeys(("zerodatetimebehavior", "tinyint1isbit"), "Values are kept as they are"),
    "allowpublickeyretrieval": "The server's key is asked for when it is needed",
}
_DENIED = {1044, 1142, 1143, 1227, 1370}
_PASSING = {
    *(1021, 1037, 1038, 1040, 1041, 1114, 1135, 1203, 1206, 1226),  # out of something
    *(1020, 1205, 1213, 1412, 1614, 3572),  # in another's way
    *(1047, 1053, 1152, 1158, 1159, 1160, 1161, 1317, 1927, 1969, 3024, 4031),  # cut short
}


class MySQLServer(DatabaseServer):
    url_example = "mysql://user:password@host:3306/database"
    url_schemes = "mysql|mariadb"
    url_tls: ClassVar = {
        **{(name, "true"): "verify" for name in ("ssl", "usessl", "requiressl")},
        **{(name, "false"): "off" for name in ("ssl", "usessl")},
        ("verifyservercertificate", "true"): "verify",
        **{(name, mode): tls for name in ("sslmode", "ssl-mode") for mode, tls in _MODES.items()},
    }
    driver_options = (
        *("connect_timeout", "read_timeout", "write_timeout", "program_name"),
        *("tls_min_version", "tls_max_version"),
    )

    port: int = Field(3306, ge=1, le=65535, description="The server's port.")

    @classmethod
    def translated(cls, name: str, value: str) -> Mapping[str, str]:
        word = name.lower()
        if word in ("enabledtlsprotocols", "tlsversions"):
            lowest, highest = tls_versions(value)
            return {"tls_min_version": lowest, "tls_max_version": highest}
        if word in _SETTLED:
            if value.lower() in ("utc", "utf8", "utf-8", "utf8mb4"):
                return {}
            raise ValueError(f"`{name}` is not an option that Headrace passes on. {_SETTLED[word]}")
        if word in _IN_MILLISECONDS and value.isdecimal():
            return {_IN_MILLISECONDS[word]: str(-(-int(value) // 1000))} if int(value) else {}
        if word.endswith("timeout") and not (value.isdecimal() and 0 < int(value) <= 86_400):
            raise ValueError(f"`{name}` must be a whole number of seconds, from 1 to 86400")
        if word.endswith("_version") and value not in ("TLSv1.2", "TLSv1.3"):
            raise ValueError(f"`{name}` must be TLSv1.2 or TLSv1.3")
        return super().translated(name, value)

    def connect(self, *statements: str, local_infile: Path | None = None) -> "Link":
        """A connection in autocommit mode, with `statements` run after the usual ones.

        `LOAD DATA LOCAL INFILE` may read only what is in the folder `local_infile`.
        """
        seconds = {name: int(value) for name, value in self.options.items() if "timeout" in name}
        patience = seconds.get("connect_timeout", 15)
        with self.endpoint() as endpoint:
            link = Link(
                host=self.host,  # only for the certificate
                user=self.user,
                password=self.password.get_secret_value().encode(),
                database=self.database,
                charset="utf8mb4",
                autocommit=True,
                local_infile=bool(local_infile),
                program_name=self.options.get("program_name", "headrace"),
                read_timeout=patience,
                write_timeout=seconds.get("write_timeout"),
                defer_connect=True,
                ssl_disabled=endpoint.tls == "off",
                ssl=self._trust(endpoint),
            )
            try:
                link.connect(_socket(endpoint, patience))
            except (OSError, pymysql.Error) as error:
                raise self.refusal(error) from None
        link.folder, link._read_timeout = local_infile, seconds.get("read_timeout")
        with translated_errors(), link.cursor() as cursor:
            for statement in (SESSION, *statements):
                cursor.execute(statement)
        return link

    def refusal(self, error: Exception) -> HeadraceError:
        """Why connecting failed."""
        where, user, (code, said) = f"{self.host}:{self.port}", self.user, _parts(error)
        cause = getattr(error, "original_exception", None)
        if code in (1045, 1698):
            return FixSettings(
                f"{where} refused the password of user `{user}`.",
                "Check `user` and `password`, and that the account's host covers this machine.",
            )
        if code == 1049:
            return FixSettings(f"{where} has no database `{self.database}`.", "Check `database`.")
        if code == 1044:
            return FixSettings(
                f"User `{user}` may not use database `{self.database}`, or there is none.",
                f"Run: GRANT SELECT ON {quote(self.database)}.* TO {literal(user)}@'%';",
            )
        if isinstance(cause, ssl.SSLCertVerificationError) and "mismatch" in said:
            return FixSettings(
                f"The TLS certificate of {where} was made out to another name.",
                "Set `host` to that name, or pin the certificate with `tls: pin` and `tls_ca`.",
            )
        if isinstance(cause, ssl.SSLCertVerificationError):
            return self.untrusted("mysql", cause.verify_message)
        if code == 2026:
            return FixSettings(
                f"{where} does not offer TLS.",
                "Give it a certificate, or set `tls: off` to send everything in clear.",
            )
        if code in (1130, 1251, 1820, 1862, 2059, 3118, 3159, 4151):
            return FixSettings(
                f"{where} does not let user `{user}` in from this machine.",
                "Check that the account is unlocked, has a current password and needs no more TLS.",
                detail=said,
            )
        return TryAgain(
            f"Could not connect to MySQL at {where}.",
            "Check `host` and `port`, and that the server is running and reachable from here.",
            detail=said,
        )

    def _trust(self, endpoint: Endpoint) -> ssl.SSLContext | None:
        if endpoint.tls in ("off", "optional"):
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = endpoint.tls == "verify"
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a server's own may be trusted
        for option, bound in (("tls_min_version", "minimum"), ("tls_max_version", "maximum")):
            if version := self.options.get(option):
                setattr(context, f"{bound}_version", ssl.TLSVersion[version.replace(".", "_")])
        try:
            context.load_verify_locations(
                None if self.tls_ca else certifi.where(), None, self.tls_ca
            )
        except (ssl.SSLError, TypeError):
            raise FixSettings("`tls_ca` is not a certificate.", "Paste its PEM text.") from None
        return context


class Link(Connection):
    """It is the server that names the file to be sent, and PyMySQL alone would send any."""

    folder: Path | None = None
    _read_timeout: float | None

    def _read_query_result(self, unbuffered: bool = False) -> Any:
        self._result = None
        result: Any = _Result(self)
        result.init_unbuffered_query() if unbuffered else result.read()
        self._result = result
        if result.server_status is not None:
            self.server_status = result.server_status
        return result.affected_rows


class _Result(MySQLResult):
    def _read_load_local_packet(self, packet: Any) -> None:
        link: Any = self.connection
        asked = Path(os.fsdecode(packet.get_all_data()[1:])).resolve()
        if not (link.folder and asked.is_relative_to(link.folder.resolve())):
            link.close()
            raise FixSettings(
                "The server asked for a file that it was not offered.", "Check `host`."
            )
        super()._read_load_local_packet(packet)  # type: ignore[misc]


def quote(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def literal(text: str) -> str:
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0"))


def failure(code: int, said: str) -> HeadraceError:
    """The kind of a failed statement, by its error number."""
    if not code or code in _PASSING or 2000 <= code < 3000:
        return TryAgain("MySQL broke off.", "The next sync takes up from here.", detail=said)
    if code in _DENIED:
        # These messages name an object and never a value, so they are safe as the cause.
        return FixSettings(f"MySQL refused: {said.rstrip('.')}.", "Grant the user that privilege.")
    if code == 1820:  # it may still log in, but only to set another
        return FixSettings("The user's password has expired.", "Give it a new one.")
    if code == 1153:
        return FixSettings("A statement was too long for MySQL.", "Raise its `max_allowed_packet`.")
    return FixData(f"MySQL failed with error {code}.", detail=said)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        raise failure(*_parts(error)) from None


def _parts(error: Exception) -> tuple[int, str]:
    match error.args:
        case int(code), str(said) if isinstance(error, pymysql.Error):
            return code, said
    return 0, str(error)


def _socket(endpoint: Endpoint, seconds: int) -> socket.socket:
    for address in endpoint.addresses[:-1]:
        with suppress(OSError):
            opened = socket.create_connection((address, endpoint.port), seconds)
            break
    else:
        opened = socket.create_connection((endpoint.addresses[-1], endpoint.port), seconds)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_NODELAY": 1, **_KEEPALIVE}.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened
