"""Runs other people's programs, which get none of our secrets and do not outlive us."""

import os
import re
import selectors
import signal
import subprocess
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from headrace.contract import FixSettings, TryAgain
from headrace_connectors.masking import masked

_INHERITED = r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|SSL_CERT_\w+|\w+_CA_BUNDLE|(?i:(https?|no)_proxy)"
_TICK_SECONDS = 0.25
_STDERR_BYTES = 64 << 10
_SHOWN_CHARACTERS = 1_000


class Exited(Exception):
    def __init__(self, code: int, stderr: str) -> None:
        self.how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        self._stderr = stderr

    def last_words(self, secrets: Iterable[str] = ()) -> str:
        """Masked before it is cut, since half a secret would not be recognised."""
        said = masked(self._stderr, secrets)
        lines = (line for line in said.splitlines() if not line.startswith("  "))
        return "\n".join(list(lines)[-5:])[-_SHOWN_CHARACTERS:]  # a traceback's frames are indented


class File(NamedTuple):
    content: str
    rewritten: Callable[[str], object] | None = None
    """Is given the new content, if the program writes to it."""


class Programs:
    """Those that one source has started."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        self._ended = False

    def output(self, *command: str | Path, files: Mapping[str, File] = {}, also: str = "") -> str:
        lines = (line for lines in self.run(command, files, also) for line in lines or ())
        return b"\n".join(lines).decode(errors="replace")

    def run(
        self, command: Sequence[str | Path], files: Mapping[str, File], also: str = ""
    ) -> Generator[list[bytes] | None]:
        """Yields the new lines of its stdout whenever it shows life, and None while it is silent.
        Raises `Exited` if it fails.

        `files` has options, each with the file that it names. `also` is a pattern for more
        variables to hand down.
        """
        inherited = re.compile(f"{_INHERITED}|{also}")
        environment = {name: text for name, text in os.environ.items() if inherited.fullmatch(name)}
        with ExitStack() as stack:
            opened = {o: stack.enter_context(_in_memory(f.content)) for o, f in files.items()}
            seen = {option: file.content for option, file in files.items()}

            def look_at_files() -> None:
                for option, fd in opened.items():
                    if keep := files[option].rewritten:
                        now = os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")
                        if now != seen[option]:
                            keep(now)
                            seen[option] = now

            stack.callback(look_at_files)  # however it has ended
            with self._group() as group:
                process = subprocess.Popen(
                    [*command, *(w for o, fd in opened.items() for w in (o, f"/dev/fd/{fd}"))],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=environment | {"PYTHONUTF8": "1", "DO_NOT_TRACK": "1"},
                    pass_fds=list(opened.values()),
                    process_group=group,
                )
                stack.enter_context(process)
                stack.callback(process.kill)  # it may have left the group
                for lines in _lines(process):
                    look_at_files()  # at once, since we may be killed
                    yield lines

    def end(self) -> None:
        """From any thread."""
        with self._lock:
            self._ended = True
            for group in self._groups:
                os.killpg(group, signal.SIGKILL)

    @contextmanager
    def _group(self) -> Iterator[int]:
        """A process group, whose leader kills it if its pipe from us closes: if we are killed."""
        leader = ["/bin/sh", "-c", "read _; kill -KILL 0"]
        with subprocess.Popen(leader, stdin=subprocess.PIPE, env={}, process_group=0) as guard:
            try:
                with self._lock:
                    if self._ended:
                        raise TryAgain("The sync has ended.")
                    self._groups.add(guard.pid)
                yield guard.pid
            finally:
                with self._lock:
                    self._groups.discard(guard.pid)
                    os.killpg(guard.pid, signal.SIGKILL)


@contextmanager
def _in_memory(content: str) -> Iterator[int]:
    """Unlike a pipe, it passes for a regular file, and can be read twice."""
    if not hasattr(os, "memfd_create"):
        raise FixSettings("Singer taps run only on Linux.", "Run Headrace's container.")
    with os.fdopen(os.memfd_create("headrace"), "w", encoding="utf-8") as file:
        file.write(content)
        file.flush()
        yield file.fileno()


def _lines(process: subprocess.Popen[bytes]) -> Iterator[list[bytes] | None]:
    begun, stderr = bytearray(), b""
    with selectors.DefaultSelector() as pipes:
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipes.register(pipe, selectors.EVENT_READ)
        while True:
            exited = process.poll() is not None
            if not pipes.get_map():
                if exited:
                    break
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
                yield None
            elif not (ready := pipes.select(_TICK_SECONDS)):
                if exited:  # something that it started holds the pipes open
                    break
                yield None
            else:
                for key, _ in ready:
                    if not (chunk := os.read(key.fd, 1 << 16)):
                        pipes.unregister(key.fileobj)
                    elif key.fileobj is process.stderr:
                        stderr = (stderr + chunk)[-_STDERR_BYTES:]
                        yield []
                    else:
                        *whole, rest = chunk.split(b"\n")
                        if whole:
                            whole[0], begun = bytes(begun) + whole[0], bytearray()
                        begun += rest
                        yield whole
    if process.returncode:
        raise Exited(process.returncode, stderr.decode(errors="replace"))
    yield [bytes(begun)]
