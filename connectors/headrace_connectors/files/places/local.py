"""A folder, a file or a glob on this machine."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from headrace.contract import FixSettings
from headrace.contract.settings import require_not_own_state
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
    unopenable,
)


class LocalPlace(Place):
    def __init__(self, url: Path) -> None:
        self._url = root = url
        while not root.is_dir() and (root.is_file() or re.search(r"[*?\[]", str(root))):
            root = root.parent
        self.root, self.name = root, root.name

    def chosen(self) -> Iterator[File]:
        url, root = self._url, self.root
        if not root.is_dir():
            raise FixSettings(f"{url} was not found.", "Check `url`, and that its disk is mounted.")
        if not any(root.iterdir()):
            raise FixSettings(
                f"{root} is empty, as it would be if its disk were not mounted.",
                "Mount it. If it may be empty at times, leave a file such as `.keep` in it.",
            )
        for folder in url.parents:
            if any((folder / name).is_dir() for name in LAKE_MARKERS):
                raise inside_a_lake(url, folder)
        if url.is_file():
            yield _file(url.name, url)
            return
        wanted = "**" if url == root else url.relative_to(root).as_posix()
        yield from matching(_walk(root, "", depth_of(wanted), [root.resolve()]), wanted)

    def under(self, folder: str) -> Iterator[File]:
        for parent, _, names in os.walk(self.root / folder, onerror=_raise):
            for path in (Path(parent, name) for name in names):
                yield _file(path.relative_to(self.root).as_posix(), path)


def _raise(error: OSError) -> None:
    raise error


def _walk(folder: Path, prefix: str, depth: int, roots: list[Path]) -> Iterator[File]:
    """Unlike `glob`, this raises at a folder that it may not read."""
    for path in sorted(folder.iterdir()):
        name = os.fsencode(path.name).decode(errors="backslashreplace")
        if not path.is_dir():
            if not (is_hidden(name) or path.is_fifo()):
                yield _file(prefix + name, path)
        elif name in LAKE_MARKERS:
            yield marker(prefix + name)
        elif depth and not is_hidden_folder(name):
            if path.is_symlink():
                # A link such as `latest` to what is read anyway would double its rows.
                if any(path.resolve().is_relative_to(root) for root in roots):
                    continue
                roots.append(path.resolve())
            yield from _walk(path, f"{prefix}{name}/", depth - 1, roots)


def _file(name: str, path: Path) -> File:
    try:
        stamp = _stamp(path)
    except OSError as error:
        return File(name, [0, 0], unopenable(error))
    return File(name, stamp, partial(_opened, path, stamp))


def _stamp(path: Path) -> list[int]:
    """The change time shows a rewrite that kept the size and put the old time back."""
    status = path.stat()
    return [status.st_mtime_ns, status.st_size, status.st_ctime_ns]


@contextmanager
def _opened(path: Path, stamp: list[int]) -> Iterator[IO[bytes]]:
    with require_not_own_state(path).open("rb") as opened:
        yield opened
    if _stamp(path) != stamp:
        raise rewritten()
