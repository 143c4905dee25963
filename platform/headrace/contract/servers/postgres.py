"""Reaching a Postgres server: host, login, TLS, and what its errors mean."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import certifi
import psycopg2
from psycopg2.extensions import connection, make_dsn, parse_dsn
from pydantic import Field

from headrace.contract.errors import FixData, FixSettings, HeadraceError, Interrupted, TryAgain
from headrace.contract.servers.database import DatabaseServer, tls_versions

# Values are spelled the same whatever the server's and the role's defaults.
SESSION = (
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, YMD'",
    "SET IntervalStyle = 'postgres'",
    "SET extra_float_digits = 3",
    "SET bytea_output = 'hex'",
    "SET standard_conforming_strings = on",
    "SET client_min_messages = error",
    "SET row_security = off",  # an error, where a policy would hide rows in silence
    "SET lock_timeout = '60s'",
    "SET jit = off",
)

_SSL_MODES = {"verify": "verify-full", "pin": "verify-ca", "off": "disable", "optional": "prefer"}
_OPTIONS = {
    "application_name": "headrace",
    "connect_timeout": "15",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
_PASSING_CLASSES = ("08", "40", "53", "55", "57", "58")


class PostgresServer(DatabaseServer):
    url_example = "postgresql://user:password@host:5432/database"
    url_schemes = "postgres|postgresql"
    url_tls: ClassVar = {
        ("sslmode", "verify-full"): "verify",
        ("sslmode", "require"): "verify",
        ("sslmode", "verify-ca"): "pin",
        ("sslmode", "disable"): "off",
        ("sslmode", "prefer"): "auto",
        ("sslmode", "allow"): "auto",
        ("sslrootcert", "system"): "verify",
        ("ssl", "true"): "verify",
        ("ssl", "false"): "off",
    }
    driver_options = (
        *("application_name", "channel_binding", "connect_timeout", "options"),
        *("keepalives_count", "keepalives_idle", "keepalives_interval", "tcp_user_timeout"),
        *("ssl_max_protocol_version", "ssl_min_protocol_version", "sslsni", "target_session_attrs"),
    )
    jdbc_options: ClassVar = {
        "ApplicationName": "application_name",
        "channelBinding": "channel_binding",
        "connectTimeout": "connect_timeout",
    }

    port: int = Field(5432, ge=1, le=65535, description="The server's port.")

    @classmethod
    def from_url(cls, url: str) -> dict[str, str]:
        """As libpq reads it where it can, `host=… dbname=…` too."""
        with suppress(psycopg2.Error, ValueError):
            parts = parse_dsn(re.sub(r"^postgres(ql)?\+\w+:", "postgresql:", url))
            given = {"port": "5432", "database": parts.pop("dbname", "")}
            if "@" not in given["database"] + parts.get("host", ""):  # or a password was cut in two
                return cls.with_parameters(given, list(parts.items()))
        return super().from_url(url)

    @classmethod
    def translated(cls, name: str, value: str) -> Mapping[str, str]:
        if name.lower() != "enabledtlsprotocols":
            return super().translated(name, value)
        lowest, highest = tls_versions(value)
        return {"ssl_min_protocol_version": lowest, "ssl_max_protocol_version": highest}

    @contextmanager
    def dsn(self) -> Iterator[str]:
        """A libpq connection string, good for as long as the context lasts."""
        # libpq reads certificates only from files. The empty folder also keeps it from
        # borrowing the password file and client certificate of whoever runs Headrace.
        with self.endpoint() as endpoint, TemporaryDirectory() as folder:
            authority, nothing = Path(folder, "ca.pem"), Path(folder, "none")
            authority.write_text(self.tls_ca or "")
            trusted = authority if self.tls_ca else certifi.where()
            yield make_dsn(
                host=",".join(self.host for _ in endpoint.addresses),
                hostaddr=",".join(endpoint.addresses),
                port=endpoint.port,
                dbname=self.database,
                user=self.user,
                password=self.password.get_secret_value(),
                passfile=nothing,
                sslcert=nothing,
                sslmode=_SSL_MODES[endpoint.tls],
                sslrootcert=nothing if endpoint.tls == "optional" else trusted,
                gssencmode="disable",
                client_encoding="UTF8",
                **(_OPTIONS | self.options),
            )

    def connect(self, *statements: str, factory: type[connection] = connection) -> connection:
        """A connection in autocommit mode, with `statements` run after the usual ones."""
        with self.dsn() as dsn:
            try:
                opened = psycopg2.connect(dsn, connection_factory=factory)
            except psycopg2.Error as error:
                raise self.refusal(str(error)) from None
        if factory is connection:  # a replication connection is so already
            opened.autocommit = True
        with translated_errors(), opened.cursor() as cursor:
            cursor.execute("; ".join((*SESSION, *statements)))
        return opened

    def refusal(self, said: str) -> HeadraceError:
        """Why connecting failed. libpq gives no error code at this stage, only text."""
        where, user, database = f"{self.host}:{self.port}", self.user, self.database
        if "conflict with recovery" in said:
            return failure(None, said)
        if re.search("password authentication failed|no password supplied|role .* not exist", said):
            return FixSettings(
                f"{where} refused the password of user `{user}`.", "Check `user` and `password`."
            )
        if re.search("database .* does not exist", said):
            return FixSettings(f"{where} has no database `{database}`.", "Check `database`.")
        if "permission denied for database" in said:
            return FixSettings(
                f"User `{user}` may not connect to database `{database}`.",
                f"Run: GRANT CONNECT ON DATABASE {quote(database)} TO {quote(user)};",
            )
        if re.search("for connection option|invalid \\S+ value", said):
            return FixSettings("The driver refused an option.", "Check `options`.", detail=said)
        if re.search("to start (walsender|WAL sender)", said):
            return FixSettings(
                f"User `{user}` may not read the log.",
                f"Run: ALTER ROLE {quote(user)} REPLICATION;",
            )
        if "does not match host name" in said:
            return FixSettings(
                f"The TLS certificate of {where} was made out to another name.",
                "Set `host` to that name, or pin the certificate with `tls: pin` and `tls_ca`.",
                detail=said,
            )
        if "could not read root certificate" in said:
            return FixSettings("`tls_ca` is not a certificate.", "Paste its PEM text, whole.")
        if "certificate" in said:
            return self.untrusted("postgres", said)
        if "does not support SSL" in said:
            return FixSettings(
                f"{where} does not offer TLS.",
                "Turn on `ssl` there, or set `tls: off` to send everything in clear.",
            )
        if re.search("pg_hba.conf|not permitted to log in", said):
            return FixSettings(
                f"{where} does not let user `{user}` in from this machine.",
                "Give the role LOGIN, and allow it in the server's pg_hba.conf.",
                detail=said,
            )
        return TryAgain(
            f"Could not connect to Postgres at {where}.",
            "Check `host` and `port`, and that the server is running and reachable from here.",
            detail=said.strip().splitlines()[0].rpartition("failed: ")[2],
        )


def quote(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def interval_text(value: str) -> str:
    """SQL for an interval's canonical text."""
    return f"""CASE WHEN isfinite({value}) THEN
        (extract(year FROM {value}) * 12 + extract(month FROM {value}))::bigint || ' months '
        || extract(day FROM {value})::bigint || ' days ' || ({value} - date_trunc('day', {value}))
    ELSE {value}::text END"""


def failure(code: str | None, said: str) -> HeadraceError:
    """The kind of a failed statement, by its SQLSTATE."""
    if "conflict with recovery" in said:
        return Interrupted(
            "The standby keeps cancelling the read, to catch up with its primary.",
            "Turn on its `hot_standby_feedback`, or lower `range_rows`.",
        )
    if not code or code.startswith(_PASSING_CLASSES):
        kind = Interrupted if not code or code.startswith("40") else TryAgain
        return kind("Postgres broke off.", "The next sync takes up from here.", detail=said)
    if code == "42501":
        # This message names an object and never a value, so it is safe as the cause.
        return FixSettings(
            f"Postgres refused: {said.strip().splitlines()[0]}.",
            "Give the user the role attribute BYPASSRLS, or leave the table out."
            if "row-level security" in said
            else "Grant the user that privilege.",
        )
    return FixData(f"Postgres failed with error {code}.", detail=said)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except psycopg2.Error as error:
        raise failure(error.pgcode, error.diag.message_primary or str(error)) from None
