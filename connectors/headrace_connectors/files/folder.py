"""Which files there are, and which table each belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from headrace.contract import FixSettings

_NAME = re.compile(r"(.+)\.(?:[ct]sv(?:\.(?:gz|zst|bz2))?|(parquet))", re.IGNORECASE)
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_HIDDEN_FILES = (".", "~$")
_HIDDEN_FOLDERS = (".", "_", "lost+found")


@dataclass(frozen=True)
class File:
    name: str
    """From the root, with forward slashes."""
    path: Path

    @property
    def format(self) -> str | None:
        named = _NAME.fullmatch(self.path.name)
        return ("parquet" if named[2] else "csv") if named else None

    def stamp(self) -> list[int]:
        """The change time shows a rewrite that kept the size and put the old time back."""
        status = self.path.stat()
        return [status.st_mtime_ns, status.st_size, status.st_ctime_ns]


def list_files(url: Path) -> list[File]:
    root, wanted = url, "**"
    while not root.is_dir() and (root.is_file() or re.search(r"[*?\[]", str(root))):
        root = root.parent
        wanted = url.relative_to(root).as_posix()
    if not root.is_dir():
        raise FixSettings(f"{url} was not found.", "Check `url`, and that its disk is mounted.")
    if not any(root.iterdir()):
        raise FixSettings(
            f"{root} is empty, as it would be if its disk were not mounted.",
            "Mount it. If it is meant to be empty at times, leave a file such as `.keep` in it.",
        )
    if url.is_file():
        return [File(url.name, url)]
    depth = 100 if "**" in wanted else wanted.count("/")
    return [
        file for file in _walk(root, "", depth, [root.resolve()]) if glob_matches(wanted, file.name)
    ]


def by_table(files: list[File], patterns: Mapping[str, str]) -> dict[str, list[File]]:
    """A file that no pattern claims goes to the table named by its top folder, or by itself."""
    claimed = {
        table: [file for file in files if glob_matches(pattern, file.name)]
        for table, pattern in patterns.items()
    }
    rest = defaultdict(list)
    for file in set(files).difference(*claimed.values()):
        if named := _NAME.fullmatch(file.name):
            rest[named[1].partition("/")[0]].append(file)
    return {table: found for table, found in sorted((rest | claimed).items()) if found}


def glob_matches(pattern: str, name: str) -> bool:
    def translate(part: re.Match[str]) -> str:
        if part[0].startswith("[") and len(part[0]) > 2:
            return part[0].replace("\\", "\\\\").replace("[!", "[^", 1)
        return _GLOB_PARTS.get(part[0]) or re.escape(part[0])

    regex = re.sub(r"\*\*/|\*\*|\[[^]/]+\]|.", translate, pattern.removeprefix("./"))
    return pattern == name or re.fullmatch(regex, name, re.DOTALL) is not None


def _walk(folder: Path, prefix: str, depth: int, roots: list[Path]) -> Iterator[File]:
    """Unlike `glob`, this raises at a folder that it may not read."""
    for path in sorted(folder.iterdir()):
        name = os.fsencode(path.name).decode(errors="backslashreplace")
        if not path.is_dir():
            if not (name.startswith(_HIDDEN_FILES) or path.is_fifo()):
                yield File(prefix + name, path)
        elif depth and not name.startswith(_HIDDEN_FOLDERS):
            if path.is_symlink():
                # A link such as `latest` to what is read anyway would double its rows.
                if any(path.resolve().is_relative_to(root) for root in roots):
                    continue
                roots.append(path.resolve())
            yield from _walk(path, f"{prefix}{name}/", depth - 1, roots)
