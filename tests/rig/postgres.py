"""A throwaway Postgres server on a free loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_IDLE

PASSWORD = "rig-password"
_END_READERS_OF_SLOTS = """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
    WHERE datname = %s AND backend_type = 'walsender'"""


def programs():
    """The folder with initdb and pg_ctl, or None."""
    found = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
    )
    initdb = found[-1] if found else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    """Below those that outgoing connections get, or one could take it before its server does."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + secrets.randbelow(22_000)))
            return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.port = free_port()
        self._admin = Database(self, "postgres")

    def run(self, program, *arguments):
        owner = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        command = [programs() / program, *map(str, arguments)]
        subprocess.run(command, check=True, cwd=self.folder, stdout=subprocess.DEVNULL, **owner)

    def write(self, path, content):
        """A file that only the server may read."""
        path.write_bytes(content)
        path.chmod(0o600)
        if os.geteuid() == 0:
            shutil.chown(path, "postgres")

    def copy(self, folder, to):
        subprocess.run(["cp", "-a", folder, to], check=True)

    def start(self, *settings):
        options = [f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"]
        options += [f"-c {setting}" for setting in settings]
        self.run("pg_ctl", "start", "-wD", self.data, "-l", "log", "-o", " ".join(options))

    def stop(self):
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "-wD", self.data, "-m", "immediate")

    @contextmanager
    def database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        self._admin.sql(f"CREATE DATABASE {name}")
        try:
            yield (database := Database(self, name))
        finally:
            database.disconnect()  # or the drop would wait 100 ms for it to be gone
            # FORCE does not end the reader of a slot, which a running server would start again.
            self._admin.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            self._admin.sql(_END_READERS_OF_SLOTS, name)
            self._admin.sql(f"DROP DATABASE {name} WITH (FORCE)")


class Database:
    service = "postgres"

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self._idle = []

    def config(self, **changes):
        where = {"host": "127.0.0.1", "port": self.server.port, "database": self.name}
        return where | {"user": "postgres", "password": PASSWORD} | changes

    def connect(self):
        return psycopg2.connect(**self.config(), options="-c TimeZone=UTC -c DateStyle=ISO,YMD")

    def sql(self, statement, *parameters):
        connection = self._as_new()
        try:
            with connection.cursor() as cursor:
                cursor.execute(statement, parameters or None)
                return cursor.fetchall() if cursor.description else None
        finally:
            if connection.info.transaction_status == TRANSACTION_STATUS_IDLE:
                self._idle.append(connection)
            else:
                connection.close()

    def disconnect(self):
        while self._idle:
            self._idle.pop().close()

    def _as_new(self):
        """To connect takes ten times as long as most statements."""
        with suppress(IndexError, psycopg2.Error):  # the server may have ended it
            (connection := self._idle.pop()).cursor().execute("DISCARD ALL")
            return connection
        (connection := self.connect()).autocommit = True
        return connection

    def psql(self, *arguments):
        """The command line."""
        url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.server.port}/{self.name}"
        return [str(programs() / "psql"), "-qX", "-v", "ON_ERROR_STOP=1", *arguments, url]

    def role(self, *grants):
        """A new role, and the settings that log in as it. `{}` in a grant stands for its name."""
        name = f"role_{uuid.uuid4().hex[:12]}"
        self.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        for grant in grants:
            self.sql(grant.format(name))
        return self.config(user=name)


@contextmanager
def _server():
    with tempfile.TemporaryDirectory(prefix="headrace-postgres-") as folder:
        server = Server(Path(folder))
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def running(*settings):
    with _server() as server:
        server.write(server.folder / "password", PASSWORD.encode())
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", "--username=postgres"]
        server.run("initdb", *options, "--auth=md5", "--pwfile=password", server.data)
        server.start(*settings)
        yield server


@contextmanager
def standby(primary, *settings):
    with _server() as server:
        url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{primary.port}"
        server.run("pg_basebackup", "-d", url, "-D", server.data, "-RN", "--checkpoint=fast")
        server.start("fsync=off", *settings)
        yield server
