"""Where files lie: on this machine, in a bucket, on an SFTP server or at a URL."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from headrace.contract import FixSettings, TryAgain
from headrace_connectors.files.globs import glob_matches

LAKE_MARKERS = {"_delta_log": "delta", ".hoodie": "hudi"}
_HIDDEN_FILES = (".", "~$")
_HIDDEN_FOLDERS = (".", "_", "lost+found")


@dataclass(frozen=True, eq=False)
class File:
    name: str
    """From the place's root, with forward slashes."""
    stamp: list[Any]
    """When it was modified, in nanoseconds; its size; and what else shows a rewrite."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    """Seekable. By the end of the context, it has raised if the file was rewritten."""
    sheet: str | None = None


class Place(ABC):
    name: str
    """That of its last folder."""
    cache: Path | None = None
    """That of its source."""
    alive: Callable[[], object] = bool
    """To call while it takes long over a file."""

    @abstractmethod
    def chosen(self) -> Iterator[File]:
        """What the user's path or glob takes, but for what is hidden. The folder that marks a
        lake table is among them, with a `/` after its name."""

    @abstractmethod
    def under(self, folder: str) -> Iterator[File]:
        """All at any depth, hidden or not. `folder` is empty, or ends in `/`."""

    def require_outside_lakes(self) -> None:  # noqa: B027
        """Before files are read, where to ask of each folder above is too dear for every sync."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""


def is_hidden_folder(name: str) -> bool:
    return name.startswith(_HIDDEN_FOLDERS)


def is_hidden(path: str) -> bool:
    *folders, name = path.split("/")
    return name.startswith(_HIDDEN_FILES) or any(map(is_hidden_folder, folders))


def matching(files: Iterable[File], glob: str) -> Iterator[File]:
    """With the marker of each lake table that it names or reaches into."""
    markers, reached = [], set[str]()
    for file in files:
        if file.name.endswith("/"):
            markers.append(file)
        elif glob_matches(glob, file.name):
            reached.update(file.name[: slash.start()] for slash in re.finditer("^|/", file.name))
            yield file
    for file in markers:
        folder = file.name[:-1].rpartition("/")[0]
        if folder in reached or glob_matches(glob, folder) or glob_matches(glob, f"{folder}/"):
            yield file


def marker(name: str) -> File:
    return File(f"{name}/", [0, 0], unopenable(IsADirectoryError(name)))


def unopenable(error: Exception) -> Callable[[], AbstractContextManager[IO[bytes]]]:
    def open_() -> AbstractContextManager[IO[bytes]]:
        raise error

    return open_


def split_at_glob(path: str) -> tuple[str, str]:
    """The folders before its first wildcard, and the rest. With none, the rest is empty."""
    found = re.match(r"((?:[^/*?\[]*/)*)([^/]*[*?\[].*)", path, re.DOTALL)
    return (found[1], found[2]) if found else (path, "")


def inside_a_lake(path: object, lake: object, setting: str = "url") -> FixSettings:
    return FixSettings(
        f"{path} is inside the lake table at {lake}, whose files hold old rows too.",
        f"Set `{setting}` to that folder.",
    )


def rewritten() -> TryAgain:
    return TryAgain("It changed while it was read.", "The next sync reads it again.")
