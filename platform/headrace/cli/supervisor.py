"""Keeps a few processes running, and stops them together."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

Children = Mapping[str, Callable[[], object]]

_RESTART_SECONDS = 1
_GRACE_SECONDS = 10

logger = logging.getLogger(__name__)


def supervise(children: Children) -> None:
    """Until SIGINT or SIGTERM. Children are forked, so that they share what is imported."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    lifeline = os.pipe()
    running = {_fork(name, run, lifeline): name for name, run in children.items()}

    while not stopping.wait(_RESTART_SECONDS):
        for name in _reap(running):
            logger.warning("The %s process ended, and is being started again.", name)
            running[_fork(name, children[name], lifeline)] = name

    for pid in running:
        os.kill(pid, signal.SIGTERM)
    give_up = time.monotonic() + _GRACE_SECONDS
    while running and time.monotonic() < give_up:
        time.sleep(0.05)
        _reap(running)
    _kill_groups(running)


def _fork(name: str, run: Callable[[], object], lifeline: tuple[int, int]) -> int:
    if pid := os.fork():
        logger.info("Started %s as process %d.", name, pid)
        return pid
    try:
        os.setsid()  # Ctrl-C is the supervisor's to pass on, to this and all that it starts
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.close(lifeline[1])
        threading.Thread(target=_end_with_the_supervisor, args=[lifeline[0]], daemon=True).start()
        run()
    except SystemExit as leaving:  # also of the processes that the child forks
        os._exit(1 if leaving.code else 0)
    except Exception:
        logger.exception("The %s process failed.", name)
    finally:
        os._exit(1)


def _end_with_the_supervisor(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns when the other end closes, even after a kill -9
    os.killpg(0, signal.SIGKILL)


def _reap(running: dict[int, str]) -> list[str]:
    """Takes out the children that have ended, and ends whatever they had started."""
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:  # in a container, also others' orphans
            if pid in running:
                _kill_groups([pid])
                ended.append(running.pop(pid))
    return ended


def _kill_groups(leaders: Iterable[int]) -> None:
    for pid in leaders:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
