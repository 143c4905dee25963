"""A prefix in S3, Azure Blob Storage or Google Cloud Storage."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import product
from pathlib import PurePosixPath
from typing import IO, cast

from headrace.contract import FixSettings
from headrace.contract.servers.bucket import Bucket, Listed
from headrace_connectors.files.places import (
    LAKE_MARKERS,
    File,
    Place,
    inside_a_lake,
    is_hidden,
    marker,
    matching,
    split_at_glob,
)
from headrace_connectors.files.places.ranges import Ranges


class BucketPlace(Place):
    def __init__(self, bucket: Bucket, name: str, path: str, setting: str) -> None:
        """`bucket` is the whole of it. `setting` gave `path`: a folder, an object or a glob."""
        folder, wanted = split_at_glob(path.strip("/"))
        self._bucket, self._wanted, self._setting = bucket, wanted, setting
        self.root = f"{folder.rstrip('/')}/".lstrip("/")
        self.name = folder.rstrip("/").rpartition("/")[2] or name

    def chosen(self) -> Iterator[File]:
        return matching(self._visible(), self._wanted or "**")

    def _visible(self) -> Iterator[File]:
        markers, found = set(), False
        for file in self.under(""):
            found, folders = True, file.name.split("/")[:-1]
            if marked := [n for n, folder in enumerate(folders) if folder in LAKE_MARKERS]:
                markers.add("/".join(folders[: marked[0] + 1]))
            elif not is_hidden(file.name):
                yield file
        yield from (marker(name) for name in markers if not is_hidden(name.rpartition("/")[0]))
        if self.root and not (found or self._wanted):
            # Of all that start with it, an object of just that name is listed first.
            first = next(self._bucket.listing(self.root[:-1]), None)
            if first and first.key == self.root[:-1]:
                yield self._file(self.name, first)

    def under(self, folder: str) -> Iterator[File]:
        for listed in self._bucket.listing(self.root + folder):
            if not listed.key.endswith("/"):  # which only makes a console show a folder
                yield self._file(listed.key.removeprefix(self.root), listed)

    def require_outside_lakes(self) -> None:
        path = PurePosixPath("/", self.root)
        for folder, name in product(path.parents, LAKE_MARKERS):
            found = None
            with suppress(FixSettings):  # the login may list only its own prefix
                found = next(self._bucket.listing(f"{folder / name}/"[1:]), None)
            if found:
                raise inside_a_lake(path, folder, self._setting)

    def _file(self, name: str, listed: Listed) -> File:
        def open_() -> AbstractContextManager[IO[bytes]]:
            return cast(IO[bytes], Ranges(listed.size, partial(self._bucket.read, listed)))

        return File(name, [listed.modified_ns, listed.size, listed.version], open_)
