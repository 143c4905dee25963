"""Commands in processes of their own, forked from one that has already imported the libraries.

That spares each about a second. The tests of starting and stopping run the program itself.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from importlib.metadata import entry_points

from django.contrib.auth.hashers import PBKDF2PasswordHasher

# Nothing that reads Django's settings, which depend on each command's environment.
_IMPORTED = (
    *("celery.app.amqp", "celery.apps.worker", "celery.concurrency.prefork"),
    *("django.contrib.auth.hashers", "django.core.handlers.wsgi", "django.core.management"),
    *("django.db.backends.sqlite3.base", "django.db.migrations.executor"),
    *("gunicorn.app.base", "gunicorn.workers.gthread", "markdown_it", "prometheus_client"),
    *("headrace.cli", "headrace.client", "headrace.engine.comparing", "headrace.engine.sync"),
    *("pyarrow.dataset", "pygments.lexers", "pytest", "rich.progress", "rich.table", "yaml"),
)

_forking = multiprocessing.get_context("forkserver")


def prepare():
    groups = "headrace.sources", "headrace.destinations"
    services = (each.module for group in groups for each in entry_points(group=group))
    _forking.set_forkserver_preload([*_IMPORTED, *services])


class Popen:
    """As much of `subprocess.Popen` as the tests use. The command is a script or `python -m`."""

    def __init__(self, command, *, env, cwd, stdin, stdout, stderr):
        assert stdin == subprocess.DEVNULL
        arguments = list(map(str, command)), dict(env), cwd, stdout.name, stderr.name
        self._process = _forking.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.pid, timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(command, environment, folder, *outputs):
    gc.freeze()
    PBKDF2PasswordHasher.iterations = 1_000  # or each sign-in takes a third of a second
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, output in enumerate(outputs, 1):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), number)
    if command[:2] == [sys.executable, "-m"]:
        sys.argv = command[2:]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.argv = command
        runpy.run_path(sys.argv[0], run_name="__main__")
