"""A configuration file and the commands, as a user has them."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml
from click.testing import CliRunner

from headrace.cli import main
from headrace.control.syncs import run_sync
from headrace.engine.job import Observer
from tests.rig.service import HEADRACE, call


@dataclass
class Synced:
    exit_code: int
    stderr: str
    status: str = ""
    error: str | None = None
    warnings: list | None = None
    tables: dict | None = None

    def counts(self, table):
        return tuple(self.tables[table][key] for key in ("inserted", "updated", "deleted"))


class Crash(BaseException):
    pass


class At(Observer):
    """Calls `act` at the nth step of a sync; with `only`, at the nth of that kind."""

    def __init__(self, nth, act, only=None):
        self.left, self.act, self.only = nth, act, only

    def step(self, table, step, rows):
        if self.only in (None, step):
            self.left -= 1
            if self.left == 0:
                self.act()


def crash():
    raise Crash


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.file = folder / "headrace.yaml"
        self.connections = {}
        self._in_force, self._checked = None, True
        self.destination = {}
        """Its keys besides `service` and `config`."""

    def connect(self, source, warehouse, tables=None, *, name="shop", config=None, **more):
        """`source` is a database or a folder. Every call rewrites the file."""
        if isinstance(source, Path):
            entry = {"service": "files", "config": {"url": str(source)}}
        else:
            entry = {"service": source.service, "config": source.config() | (config or {})}
        self._checked = bool(config)
        self.connections[name] = entry | {"destination": "warehouse", "tables": tables} | more
        destination = {"service": warehouse.service, "config": warehouse.config} | self.destination
        document = {"destinations": {"warehouse": destination}, "connections": self.connections}
        self.file.write_text(yaml.safe_dump(document, sort_keys=False))
        return self

    def run(self, *arguments, answer=None):
        self._in_force = None
        arguments = list(map(str, arguments))
        return CliRunner().invoke(main, arguments, input=answer, catch_exceptions=False)

    def apply(self, *options):
        result = self.run("apply", self.file, *options)
        assert result.exit_code == 0, result.output

    def attempt(self, *options, name="shop"):
        """It applies the file first, unless the last sync succeeded with that same file."""
        written = self.file.read_text()
        apply = () if written == self._in_force and not options else ("-f", self.file)
        result = self.run("sync", name, *apply, "--json", *options)
        self._in_force = written if result.exit_code == 0 else None
        [reported] = json.loads(result.stdout)["syncs"] if result.stdout else [{}]
        fields = {key: reported[key] for key in reported if key not in ("connection", "seconds")}
        return Synced(result.exit_code, result.stderr, **fields)

    def sync(self, *options, name="shop"):
        """The setup checks would take a sixth of its time, so they run only for a source that was
        given a `config`, such as a login of its own. `apply` and `attempt` always run them."""
        written = self.file.read_text()
        if not (options or self._checked or written == self._in_force):
            self.apply("--no-checks")
            self._in_force = written
        synced = self.attempt(*options, name=name)
        assert (synced.exit_code, synced.status) == (0, "success"), synced.stderr
        return synced

    def verify(self, *options, name="shop"):
        """Its exit code, its status, and each table's missing, different and extra rows."""
        result = self.run("verify", name, "--json", *options)
        self.verified = json.loads(result.stdout)
        counts = {
            table: (found["missing"], found["different"], found["extra"])
            for table, found in self.verified["tables"].items()
        }
        return result.exit_code, self.verified["status"], counts

    def do(self, *arguments):
        result = self.run(*arguments)
        assert result.exit_code == 0, result.output
        return result

    def sync_with(self, observer, **options):
        """Returns the outcome, or None if the observer crashed it."""
        self.apply("--no-checks")
        try:
            return run_sync("shop", observer, **options)[1]
        except Crash:
            return None

    def spawn(self, *arguments, program=(HEADRACE,)):
        """A process of its own, whose control database is the one in the home."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen([*program, *map(str, arguments)], text=True, **pipes)

    def call(self, *arguments, program=(HEADRACE,)):
        return call([*program, *arguments], os.environ, Path.cwd())

    def home_bytes(self):
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())
