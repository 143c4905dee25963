"""A running Headrace, in processes of its own, and the Redis that it may use."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import httpx
import pytest

import headrace
from tests.rig.postgres import free_port

HEADRACE = Path(sys.executable).with_name("headrace")


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def until(condition, seconds=90):
    """Returns the condition's first true value. The limit only ends a test that has failed."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never came about"
        time.sleep(0.05)
    return value


def descendants(pid):
    with suppress(OSError):
        for children in list(Path(f"/proc/{pid}/task").glob("*/children")):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def kill(process):
    """With all that it has started."""
    if process.poll() is None:
        for pid in (process.pid, *descendants(process.pid)):
            with suppress(ProcessLookupError):
                leads = os.getpgid(pid) == pid  # it may have forked since it was listed
                (os.killpg if leads else os.kill)(pid, signal.SIGKILL)
        process.wait()


class Redis:
    def __init__(self, password=""):
        self.password = password
        require(shutil.which("redis-server"), "Redis")
        self.port = free_port()
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--requirepass", self.password]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def stop(self):
        self._process.kill()
        self._process.wait()


def call(command, environment, folder):
    with NamedTemporaryFile() as stdout, NamedTemporaryFile() as stderr:
        process = _launch(command, environment, folder, stdout, stderr)
        try:
            code = process.wait(120)
        finally:
            kill(process)
        outputs = (Path(each.name).read_text() for each in (stdout, stderr))
        return subprocess.CompletedProcess(command, code, *outputs)


def _launch(command, environment, folder, stdout, stderr):
    streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
    popen = Service.popen if command[0] in (HEADRACE, sys.executable) else subprocess.Popen
    return popen(list(map(str, command)), env=environment, cwd=folder, **streams)


class Service(ExitStack):
    popen = subprocess.Popen
    """The tests put `warm.Popen` here, and the benchmarks do not."""

    def __init__(self, folder, **environment):
        super().__init__()
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = folder / "service"
        self.environment = {**os.environ, "HEADRACE_HOME": str(self.home), **environment}
        self._log = folder / "service.log"
        self.key = None

    def use_redis(self, password=""):
        self.redis = Redis(password)
        self.redis.start()
        self.callback(self.redis.stop)
        self.environment["HEADRACE_BROKER_URL"] = self.redis.url
        return self

    def start(self, *arguments, program=(HEADRACE,)):
        with self._log.open("a") as log:
            process = _launch([*program, *arguments], self.environment, self.folder, log, log)
        self.callback(kill, process)
        return process

    def serve(self):
        if not (self.home.exists() or "HEADRACE_DATABASE_URL" in self.environment):
            blank, self.key = _blank_home()
            shutil.copytree(Path(blank.name, "service"), self.home)
        self.process = self.start("serve", "--port", self.port)
        return self.ready()

    def ready(self):
        probe = self.enter_context(httpx.Client())

        def healthy():
            with suppress(httpx.TransportError):
                return probe.get(f"{self.url}/health").status_code == 200

        self.key = self.key or self.new_key("admin")
        try:
            until(healthy, 60)
        except AssertionError:
            pytest.fail(self.log())
        self.client = headrace.Client(self.url, *self.key)
        self.callback(self.client.close)
        self.http = self.enter_context(httpx.Client(base_url=self.url, auth=self.key, timeout=120))
        return self

    def call(self, *arguments):
        return call([HEADRACE, *arguments], self.environment, self.folder)

    def new_key(self, role):
        made = json.loads(self.call("apikey", "create", role, "--role", role, "--json").stdout)
        return made["key"], made["secret"]

    def connect(self, source, warehouse, *, name="shop", config=None, **more):
        """`source` is a database, a folder or a service's name. Unless told, it syncs only
        when asked."""
        if isinstance(source, Path):
            entry = {"service": "files", "config": {"url": str(source)}}
        elif isinstance(source, str):
            entry = {"service": source, "config": config}
        else:
            entry = {"service": source.service, "config": source.config() | (config or {})}
        document = {
            "destinations": {
                "warehouse": {"service": warehouse.service, "config": warehouse.config}
            },
            "connections": {name: entry | {"destination": "warehouse", "every": "manual"} | more},
        }
        self.client.apply(document, clear_landed_values=True)
        return document

    def connection(self, name="shop"):
        return self.client.request("GET", f"connections/{name}")

    def log(self):
        return self._log.read_text()


@cache
def _blank_home():
    """Migrated, and with an admin's key. Copying it spares each test two seconds."""
    folder = TemporaryDirectory(prefix="headrace-home-")
    return folder, Service(Path(folder.name)).new_key("admin")
