"""A folder, a file or a glob on an SFTP server."""

import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import product
from pathlib import PurePosixPath
from typing import IO, Any, cast

import paramiko

from headrace.contract import FixSettings, TryAgain
from headrace_connectors.files.globs import depth_of
from headrace_connectors.files.places import (
    LAKE_MARKERS,
    File,
    Place,
    inside_a_lake,
    is_hidden,
    is_hidden_folder,
    marker,
    matching,
    rewritten,
    split_at_glob,
    unopenable,
)
from headrace_connectors.files.places.ranges import Ranges

_SILENT_SECONDS = 60


class SftpPlace(Place):
    def __init__(self, log_in: Callable[[], paramiko.Transport], path: str) -> None:
        """A `path` that starts with `/~` starts at the user's home."""
        folder, self._wanted = split_at_glob("." + path[2:] if path[:2] == "/~" else path or ".")
        self._log_in, self._root = log_in, folder.rstrip("/") + "/"
        self.name = folder.rstrip("/").rpartition("/")[2].strip(".") or "files"
        self._in_use = threading.RLock()  # paramiko's client mixes up the answers to two threads
        self._transport: paramiko.Transport | None = None

    def chosen(self) -> Iterator[File]:
        root, wanted = self._root[:-1] or "/", self._wanted or "**"
        with self._using(root) as client:
            status = client.stat(root)
        if not stat.S_ISDIR(status.st_mode or 0):
            yield self._file(self.name, root, status)
            return
        yield from matching(self._walk("", depth_of(wanted), hidden=False), wanted)

    def under(self, folder: str) -> Iterator[File]:
        return self._walk(folder, depth_of("**"), hidden=True)

    def require_outside_lakes(self) -> None:
        path = PurePosixPath(self._root)
        for folder, name in product(path.parents, LAKE_MARKERS):
            # Servers tell in many ways that a path is absent or not the user's.
            with self._using(self._root) as client, suppress(OSError):
                client.stat(str(folder / name))
                raise inside_a_lake(path, folder)

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def _walk(self, folder: str, depth: int, *, hidden: bool) -> Iterator[File]:
        with self._using(self._root + folder) as client:
            entries = client.listdir_attr(self._root + folder)
        for status in entries:
            base, name = status.filename, folder + status.filename
            if stat.S_ISDIR(status.st_mode or 0):
                if base in LAKE_MARKERS and not hidden:
                    yield marker(name)
                elif depth and (hidden or not is_hidden_folder(base)):
                    yield from self._walk(f"{name}/", depth - 1, hidden=hidden)
            elif hidden or not is_hidden(base):
                if stat.S_ISLNK(status.st_mode or 0):
                    try:
                        with self._using(self._root + name) as client:
                            status = client.stat(self._root + name)
                    except FixSettings as error:  # a link that leads nowhere fails alone
                        yield File(name, [0, 0], unopenable(error))
                if stat.S_ISREG(status.st_mode or 0):
                    yield self._file(name, self._root + name, status)

    def _file(self, name: str, path: str, status: paramiko.SFTPAttributes) -> File:
        return File(name, _stamp(status), partial(self._opened, path, _stamp(status)))

    @contextmanager
    def _opened(self, path: str, stamp: list[int]) -> Iterator[IO[bytes]]:
        def fetch(start: int, length: int) -> bytes:
            with self._using(path) as client, client.open(path) as remote:
                content = b"".join(remote.readv([(start, length)]))
                if _stamp(remote.stat()) != stamp:
                    raise rewritten()
                return content

        yield cast(IO[bytes], Ranges(stamp[1], fetch))

    @cached_property
    def _client(self) -> paramiko.SFTPClient:
        self._transport = self._log_in()
        client: Any = self._transport.open_sftp_client()
        client.get_channel().settimeout(_SILENT_SECONDS)
        return cast(paramiko.SFTPClient, client)

    @contextmanager
    def _using(self, path: str) -> Iterator[paramiko.SFTPClient]:
        try:
            with self._in_use:
                yield self._client
        except FileNotFoundError:
            raise FixSettings(
                f"The server has no {path}.",
                "Check `url`. A path that starts at the user's home is written /~/exports.",
            ) from None
        except PermissionError:
            raise FixSettings(f"The user may not read {path}.", "Let it, on the server.") from None
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            raise TryAgain(
                "The SFTP server broke off.",
                "If it lasts, check that this user may use SFTP there.",
                detail=str(error),
            ) from None


def _stamp(status: paramiko.SFTPAttributes) -> list[int]:
    return [(status.st_mtime or 0) * 10**9, status.st_size or 0]
